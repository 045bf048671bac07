# Writes validation.json: a simulated validation study, and what R's packages make of it.
# Usage: Rscript validation.R   (needs survival, rms, riskRegression and jsonlite)
suppressMessages({
  library(survival); library(rms); library(prodlim); library(riskRegression); library(jsonlite)
})
set.seed(2)
n <- 600
d <- data.frame(age = round(rnorm(n, 60, 10), 1), size = round(rlnorm(n, 3, 0.5), 1),
                stage = sample(c("I", "II", "III"), n, TRUE, c(0.5, 0.3, 0.2)))
rate <- with(d, exp(((age - 60) / 15)^2 + 0.7 * log(size / 20) + 0.8 * (stage == "III"))) / 25
first <- rexp(n, rate); second <- rexp(n, exp((d$age - 60) / 20) / 30); end <- runif(n, 0, 30)
d$time <- ceiling(10 * pmin(first, second, end)) / 10
d$cause <- ifelse(end < pmin(first, second), 0, ifelse(first < second, 1, 2))
d$event <- as.integer(d$cause == 1)
d$weight <- sample(1:4, n, TRUE)
d$entry <- floor(10 * d$time * runif(n) * (runif(n) < 0.4)) / 10
at <- c(4, 10)
ours <- round(1 - exp(-outer((25 * rate)^1.2 * exp(rnorm(n, sd = 0.2)) / 25, at)), 4)
theirs <- round(1 - exp(-outer(rate * exp(rnorm(n, sd = 0.6)), at)), 4)
ours <- pmin(ours, 0.999); theirs <- pmin(theirs, 0.999)
out <- list(data = d, at = at, ours = ours, theirs = theirs)

# Paired differences, ours minus theirs
contrasts <- function(formula, ...) {
  s <- Score(list(theirs = theirs, ours = ours), formula, d, times = at, null.model = FALSE, ...)
  part <- function(table, name) list(delta = table[[name]], width = table$upper - table$lower)
  list(auc = part(s$AUC$contrasts, "delta.AUC"), brier = part(s$Brier$contrasts, "delta.Brier"))
}
out$contrasts <- list(plain = contrasts(Hist(time, event) ~ 1),
                      competing = contrasts(Hist(time, cause) ~ 1, cause = 1))

# Smooth calibration, with follow-up ended at the horizon
smooth <- function(k, design) {
  cll <- log(-log(1 - ours[, k]))
  terms <- rcspline.eval(cll, knots = quantile(cll, c(0.1, 0.5, 0.9)), inclx = TRUE)
  s <- data.frame(d, a = terms[, 1], b = terms[, 2], id = 1:n)
  s$cause[s$time > at[k]] <- 0
  s$event <- as.integer(s$cause == 1)
  w <- if (design == "weights") s$weight else rep(1, n)
  fit <- switch(design,
    plain = coxph(Surv(time, event) ~ a + b, s),
    weights = coxph(Surv(time, event) ~ a + b, s, weights = weight),
    entry = coxph(Surv(entry, time, event) ~ a + b, s),
    competing = coxph(Surv(fgstart, fgstop, fgstatus) ~ a + b, weights = fgwt, model = TRUE,
                      finegray(Surv(time, factor(cause)) ~ a + b, s, etype = "1")))
  gap <- abs(1 - c(summary(survfit(fit, s, se.fit = FALSE), times = at[k])$surv) - ours[, k])
  c(ici = weighted.mean(gap, w), e50 = median(rep(gap, w)), e90 = unname(quantile(rep(gap, w), 0.9)))
}
designs <- c("plain", "weights", "entry", "competing")
out$smooth <- sapply(designs, simplify = FALSE,
                     function(design) as.data.frame(t(sapply(1:2, smooth, design))))

# Risk groups at the last horizon
group <- cut(ours[, 2], c(0, 0.3, 0.6, 1), right = FALSE)
fit <- survfit(Surv(time, factor(cause)) ~ group, d)
out$risk_groups <- summary(fit, times = at[2])$pstate[, 2]

# Cox with splines and no penalty
d$stage <- factor(d$stage)
knots <- lapply(d[c("age", "size")], quantile, c(0.05, 0.35, 0.65, 0.95))
right <- ~ rcs(age, knots$age) + rcs(size, knots$size) + stage
cox <- function(fit) {
  list(coefficients = unname(coef(fit)), stage_ci = unname(exp(confint(fit)["stageIII", ])),
       risk = 1 - c(summary(survfit(fit, d[1:5, ]), times = at[2])$surv))
}
out$cox <- list(
  plain = cox(coxph(update(right, Surv(time, event) ~ .), d)),
  all = cox(coxph(update(right, Surv(entry, time, event) ~ .), d, weights = weight))
)
out$competing_cox <- unname(coef(coxph(update(right, Surv(time, cause == 2) ~ .), d)))

out$versions <- sapply(c("survival", "rms", "riskRegression"),
                       function(name) as.character(packageVersion(name)), simplify = FALSE)
write_json(out, "validation.json", digits = 10, auto_unbox = TRUE, dataframe = "columns")
