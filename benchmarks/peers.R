# Runs one peer's jobs for harness.py, printing "begin TASK" and "end TASK" round each call.
suppressMessages({library(survival); library(data.table)})
request <- jsonlite::read_json(commandArgs(TRUE)[1], simplifyVector = TRUE, simplifyDataFrame = FALSE)
threads <- request$threads
options(rf.cores = threads, expressions = 5e5)

features <- function(d) d[setdiff(names(d), c("time", "event"))]
numbers <- function(d) data.matrix(features(d))
dummies <- function(d) if (any(sapply(d, is.factor))) model.matrix(~., features(d))[, -1] else numbers(d)
step_at <- function(curves, times, at, before) cbind(before, curves)[, findInterval(at, times) + 1]
by_period <- function(d, last) {
  long <- features(d)[rep(seq_len(nrow(d)), last), ]
  long$period <- sequence(last)
  long
}

aorsf <- function(control, ...) list(
  fit = function(d) aorsf::orsf(d, time + event ~ ., control = control(), importance = "none", n_thread = threads, ...),
  predict = function(m, d, at) predict(m, d, pred_horizon = at, n_thread = threads, boundary_checks = FALSE),
  importance = function(m, d, at) aorsf::orsf_vi_permute(m, n_thread = threads),
  pdp = function(m, d, at) aorsf::orsf_pd_new(m, list(x1 = seq(-1.6, 1.6, length.out = 20)), d,
                                              pred_horizon = at, n_thread = threads, boundary_checks = FALSE)
)
grf <- function(leaf) list(
  fit = function(d) {
    grid <- unique(quantile(d$time[d$event == 1], (1:100) / 100))
    grf::survival_forest(numbers(d), d$time, d$event, grid, num.trees = 500, honesty = FALSE,
                         min.node.size = leaf, mtry = ceiling(sqrt(ncol(d) - 2)), fast.logrank = TRUE,
                         compute.oob.predictions = FALSE, num.threads = threads)
  },
  predict = function(m, d, at) 1 - predict(m, numbers(d), failure.times = at, num.threads = threads)$predictions
)

peers <- list(
  aorsf = aorsf(function() NULL),
  "aorsf-no-oob" = aorsf(function() NULL, oobag_pred_type = "none"),
  "aorsf-net" = aorsf(function() aorsf::orsf_control_survival(method = "net")),
  grf = grf(15),
  rfsrc = list(
    fit = function(d) randomForestSRC::rfsrc(Surv(time, event) ~ ., d, ntree = 500, perf.type = "none"),
    predict = function(m, d, at) {
      p <- predict(m, features(d))
      step_at(if (is.null(p$cif)) 1 - p$survival else p$cif[, , 1], p$time.interest, at, 0)
    }
  ),
  cforest = list(
    fit = function(d) party::cforest(Surv(time, event) ~ ., d, controls = party::cforest_unbiased(ntree = 500)),
    predict = function(m, d, at) t(sapply(party::treeresponse(m, newdata = d), function(s) {
      1 - c(1, s$surv)[findInterval(at, s$time) + 1]
    }))
  ),
  coxnet = list(
    fit = function(d) {
      x <- dummies(d); y <- Surv(d$time, d$event)
      list(x = x, y = y, fit = glmnet::cv.glmnet(x, y, family = "cox", alpha = 0.5, nfolds = 5, cox.ties = "breslow"))
    },
    predict = function(m, d, at) {
      relative <- function(x) drop(predict(m$fit, x, s = "lambda.min", type = "response"))
      train <- relative(m$x); events <- m$y[m$y[, 2] == 1, 1]
      jumps <- sapply(events, function(t) 1 / sum(train[m$y[, 1] >= t]))
      1 - exp(-outer(relative(dummies(d)), sapply(at, function(t) sum(jumps[events <= t]))))
    }
  ),
  ranger = list(  # the discrete-time forest, on data that is augmented before the clock starts
    prepare = function(d) {
      long <- by_period(d, d$time)
      long$y <- factor(rep(d$event, d$time) * (long$period == rep(d$time, d$time)))
      long
    },
    prepare_new = function(d, at) by_period(d, rep(max(at), nrow(d))),
    fit = function(d) ranger::ranger(y ~ ., d, probability = TRUE, splitrule = "hellinger",
                                     min.node.size = 10, num.threads = threads, verbose = FALSE),
    predict = function(m, d, at) predict(m, d, num.threads = threads, verbose = FALSE)$predictions
  )
)

peer <- peers[[request$peer]]
timed <- function(task, call) {
  cat("begin", task, "\n"); flush(stdout())
  result <- call
  cat("end", task, "\n"); flush(stdout())
  result
}
read <- function(path, like = NULL) {
  d <- fread(path, data.table = FALSE, stringsAsFactors = TRUE)
  for (name in names(Filter(is.factor, like))) {
    d[[name]] <- factor(d[[name]], levels(like[[name]]))
    d[[name]][is.na(d[[name]])] <- levels(like[[name]])[1]
  }
  d
}
package <- c("aorsf-net" = "aorsf", "aorsf-no-oob" = "aorsf", rfsrc = "randomForestSRC", cforest = "party", coxnet = "glmnet")[request$peer]
suppressMessages(library(if (is.na(package)) request$peer else package, character.only = TRUE))
for (job in request$jobs) {
  set.seed(1)
  train <- read(job$train)
  prepared <- if (is.null(peer$prepare)) train else peer$prepare(train)
  model <- timed("fit", peer$fit(prepared))
  for (task in job$tasks) {
    new <- read(task$data, train)
    if (!is.null(peer$prepare_new)) new <- peer$prepare_new(new, task$at)
    result <- timed(task$name, peer[[task$call]](model, new, task$at))
    if (!is.null(task$out)) fwrite(as.data.frame(matrix(result, nrow(new))), task$out)
  }
}
