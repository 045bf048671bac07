# Writes values.json: a small simulated cohort, and what R's packages make of it.
# Usage: Rscript reference.R   (needs survival, glmnet, coin, pec, riskRegression and discSurv)
suppressMessages({
  library(survival); library(glmnet); library(coin); library(prodlim)
  library(riskRegression); library(discSurv); library(jsonlite)
})
set.seed(1)
n <- 240
x <- matrix(round(20 * rnorm(n * 4)), n, dimnames = list(NULL, paste0("x", 1:4)))
x[, 2] <- round((x[, 1] + x[, 2]) / 2)
rate <- exp(drop(x %*% c(0.03, -0.02, 0.01, 0))) / 12
first <- rexp(n, rate); second <- rexp(n, 1 / 30); end <- runif(n, 0, 30)
d <- data.frame(x, time = ceiling(pmin(first, second, end)))
d$cause <- ifelse(end < pmin(first, second), 0, ifelse(first < second, 1, 2))
d$event <- as.integer(d$cause == 1)
d$weight <- sample(1:4, n, TRUE)
d$entry <- floor(d$time * runif(n) * (runif(n) < 0.5))
d$level <- sample(0:2, n, TRUE)
at <- c(3, 6, 10, 14)
risk <- round(1 - exp(-outer(rate * exp(rnorm(n, sd = 0.4)), at)), 2)
d$marker <- risk[, 2]
d$left <- d$x1 <= 0
out <- list(data = d, at = at, risk = risk)

# Curves
surv_at <- function(fit) summary(fit, times = at)$surv
state_at <- function(fit) summary(fit, times = at)$pstate[, 2]
out$survival <- list(
  plain = surv_at(survfit(Surv(time, event) ~ 1, d)),
  weights = surv_at(survfit(Surv(time, event) ~ 1, d, weights = weight)),
  entry = surv_at(survfit(Surv(entry, time, event) ~ 1, d))
)
out$cumhaz <- summary(survfit(Surv(time, event) ~ 1, d), times = at)$cumhaz
out$incidence <- list(
  plain = state_at(survfit(Surv(time, factor(cause)) ~ 1, d)),
  all = state_at(survfit(Surv(entry, time, factor(cause)) ~ 1, d, weights = weight, id = 1:n))
)

# Split statistics
repeated <- d[rep(1:n, d$weight), ]
out$logrank <- list(
  plain = survdiff(Surv(time, event) ~ left, d)$chisq,
  weights = survdiff(Surv(time, event) ~ left, repeated)$chisq
)
at_zero <- coxph(Surv(entry, time, event) ~ x1 + x2 + x3 + x4, d, weights = weight,
                 ties = "breslow", iter.max = 0, robust = FALSE)
out$cox_score <- colSums(residuals(at_zero, "score") * d$weight)
out$martingale <- unname(residuals(at_zero, "martingale"))
quadratic <- function(formula) independence_test(formula, d, teststat = "quadratic")
tests <- list(quadratic(Surv(time, event) ~ x3), quadratic(Surv(time, event) ~ factor(level)))
out$permutation <- list(statistic = sapply(tests, statistic), p = sapply(tests, function(t) pvalue(t)[1]))

# Elastic net
out$lambda <- c(0.2, 0.1, 0.03, 0.005)
path <- function(y, ...) {
  fit <- glmnet(x, y, family = "cox", alpha = 0.5, lambda = out$lambda, control = list(thresh = 1e-14),
                cox.ties = "breslow", ...)
  t(as.matrix(coef(fit)))
}
out$glmnet <- list(
  plain = path(Surv(d$time, d$event)),
  weights = path(Surv(d$time, d$event), weights = d$weight),
  entry = path(Surv(d$entry, d$time, d$event))
)

# Cox with Efron's ties
out$efron <- list(
  plain = unname(coef(coxph(Surv(time, event) ~ x1 + x2 + x3 + x4, d))),
  all = unname(coef(coxph(Surv(entry, time, event) ~ x1 + x2 + x3 + x4, d, weights = weight)))
)

# A discrete hazard with one flag
periods <- survSplit(Surv(time, event) ~ left, d, cut = 1:max(d$time))
out$cloglog <- unname(coef(glm(event ~ left, binomial("cloglog"), periods)))

# Metrics
c_of <- function(formula, ...) concordance(formula, d, reverse = TRUE, ...)$concordance
out$harrell <- list(
  plain = c_of(Surv(time, event) ~ marker),
  weights = concordance(Surv(time, event) ~ marker, d, weights = weight, reverse = TRUE)$concordance,
  entry = c_of(Surv(entry, time, event) ~ marker)
)
out$uno <- c_of(Surv(time, event) ~ marker, timewt = "n/G2")
scores <- function(formula, ...) {
  s <- Score(list(model = risk), formula, d, times = at, summary = "ipa", se.fit = FALSE, ...)
  brier <- s$Brier$score[s$Brier$score$model == "model"]
  list(auc = s$AUC$score$AUC, brier = brier$Brier, scaled_brier = brier$IPA)
}
out$score <- list(plain = scores(Hist(time, event) ~ 1), competing = scores(Hist(time, cause) ~ 1, cause = 1))
until <- function(k, formula, values, ...) {
  pec::cindex(list(values[, k, drop = FALSE]), formula, d, eval.times = at[k],
              tiedMatchIn = FALSE, tiedOutcomeIn = FALSE, verbose = FALSE, ...)$AppCindex[[1]]
}
out$concordance <- sapply(1:4, until, Surv(time, event) ~ 1, 1 - risk)
errors <- pec::pec(list(cbind(1, 1 - risk)), Surv(time, event) ~ 1, d, times = c(0, at),
                   exact = FALSE, start = 0, verbose = FALSE)
out$integrated_brier <- as.numeric(pec::ibs(errors, times = max(at)))
out$discrete_c <- cIndex(d$marker, d$time, d$event, d$time, d$event)

out$versions <- sapply(c("survival", "glmnet", "coin", "pec", "riskRegression", "discSurv"),
                       function(name) as.character(packageVersion(name)), simplify = FALSE)
write_json(out, "values.json", digits = 12, auto_unbox = TRUE, dataframe = "columns")
