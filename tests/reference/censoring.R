# Writes censoring.json: R's scores for a simulated cohort whose censoring follows a Cox model.
# Usage: Rscript censoring.R   (needs survival, riskRegression and jsonlite)
suppressMessages({ library(survival); library(prodlim); library(riskRegression); library(jsonlite) })

# Multiples of square roots stand in for random numbers, so that the test can make the same rows.
n <- 4000
u <- function(prime) ((1:n) * sqrt(prime)) %% 1
d <- data.frame(new = as.integer(u(2) < 0.4), x = 3 * u(3) - 1.5)
rate <- 0.3 * exp(0.7 * d$x + 0.9 * d$new)
first <- -log(u(5)) / rate
second <- -log(u(7)) / 0.2
end <- -log(u(11)) / (0.4 * exp(0.5 * d$x + d$new))
d$time <- pmin(first, second, end)
d$cause <- ifelse(end == d$time, 0, ifelse(first == d$time, 1, 2))
d$event <- as.integer(d$cause > 0)
at <- c(0.5, 1)
either <- 1 - exp(-outer(rate + 0.2, at))

scores <- function(risk, formula, model, ...) {
  s <- Score(list(true = risk), formula, d, times = at, cens.model = model, summary = "ipa",
             se.fit = FALSE, ...)
  brier <- s$Brier$score[s$Brier$score$model == "true", ]
  list(auc = s$AUC$score$AUC, brier = brier$Brier, scaled_brier = brier$IPA)
}
cause <- either * rate / (rate + 0.2)
write_json(list(
  plain = list(features = scores(either, Hist(time, event) ~ x + new, "cox"),
               marginal = scores(either, Hist(time, event) ~ 1, "km")),
  competing = list(features = scores(cause, Hist(time, cause) ~ x + new, "cox", cause = 1),
                   marginal = scores(cause, Hist(time, cause) ~ 1, "km", cause = 1)),
  riskRegression = as.character(packageVersion("riskRegression"))
), "censoring.json", digits = 10, auto_unbox = TRUE, pretty = TRUE)
