# Writes cox.json: coxph's hazard ratios for the simulated study in validation.json.
# Usage: Rscript cox.R   (needs survival and jsonlite)
suppressMessages({library(survival); library(jsonlite)})
d <- as.data.frame(fromJSON("validation.json")$data)
row <- seq_len(nrow(d)) - 1
d$site <- factor(row %% 40)
d$patchy <- ifelse(row %% 10 < 3, NA, d$size)
d$grade <- ifelse(row %% 7 == 0, NA, c("low", "high")[1 + (d$age > 65)])
d$family <- row %/% 2

# Stage III against I, with its interval
ratio <- function(fit) unname(exp(c(coef(fit)["stageIII"], confint(fit)["stageIII", ])))
write_json(list(
  sites = ratio(coxph(Surv(time, event) ~ stage + size + site, d)),
  missing = ratio(coxph(Surv(time, event) ~ stage + patchy + grade, d)),
  weights = ratio(coxph(Surv(entry, time, event) ~ stage + size, d, weights = weight, robust = TRUE,
                        id = row)),
  clusters = ratio(coxph(Surv(time, event) ~ stage + size, d, cluster = family)),
  survival = as.character(packageVersion("survival"))
), "cox.json", digits = 10, auto_unbox = TRUE)
