# Runs one peer's jobs for harness.py, printing a line before and after each call.
suppressMessages({library(survival); library(data.table)})
request <- jsonlite::read_json(commandArgs(TRUE)[1], simplifyVector = TRUE, simplifyDataFrame = FALSE)
threads <- request$threads
options(rf.cores = threads, expressions = 5e5)

features <- function(d) d[setdiff(names(d), c("time", "event"))]
numbers <- function(d) data.matrix(features(d))
dummies <- function(d) if (any(sapply(d, is.factor))) model.matrix(~., features(d))[, -1] else numbers(d)
step_at <- function(curves, times, at, before) cbind(before, curves)[, findInterval(at, times) + 1]
by_period <- function(d, last) {
  long <- as.data.frame(lapply(features(d), rep, last))
  long$period <- sequence(last)
  long
}
in_blocks <- function(predict) function(m, d, at) {  # for those whose memory grows with rows x trees
  do.call(rbind, lapply(seq(1, nrow(d), 10000), function(first) {
    predict(m, d[first:min(first + 9999, nrow(d)), ], at)
  }))
}

pdp_grid <- function(d) unique(quantile(d[[task$feature]], seq(0.05, 0.95, length.out = 20), type = 1))

aorsf <- function(control, importance = "none", ...) list(
  fit = function(d) aorsf::orsf(d, time + event ~ ., control = control(), importance = importance, n_thread = threads, ...),
  predict = function(m, d, at) predict(m, d, pred_horizon = at, n_thread = threads, boundary_checks = FALSE),
  own_importance = function(m, d, at) aorsf::orsf_vi_permute(m, n_thread = threads),
  select = function(m, d, at) aorsf::orsf_vs(m, n_predictor_min = 5),
  pdp = function(m, d, at) aorsf::orsf_pd_new(m, setNames(list(pdp_grid(d)), task$feature), d,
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
  "aorsf-by-50" = list(fit = function(d) for (batch in 1:10) {  # 500 trees at once need over 23 GB at 100,000 rows
    aorsf(function() NULL, n_tree = 50, oobag_pred_type = "none")$fit(d)
  }),
  "aorsf-vs" = aorsf(function() NULL, "anova"),  # its default importance, and its quickest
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
    predict = in_blocks(function(m, d, at) t(sapply(party::treeresponse(m, newdata = d), function(s) {
      1 - c(1, s$surv)[findInterval(at, s$time) + 1]
    })))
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
  riskRegression = list(
    fit = function(d) {
      cox <- function(names) coxph(reformulate(names, "Surv(time, event)"), d, x = TRUE, ties = "breslow")
      model <- cox(names(features(d)))  # it cannot predict with a term that others determine
      cox(names(Filter(function(columns) !anyNA(coef(model)[columns]), model$assign)))
    },
    predict = function(m, d, at) riskRegression::predictRisk(m, d, at)
  ),
  ranger = list(  # the discrete-time forest, on data that is augmented before the clock starts
    prepare = function(d) {
      long <- by_period(d, d$time)
      long$y <- factor(rep(d$event, d$time) * (long$period == rep(d$time, d$time)))
      long
    },
    fit = function(d) ranger::ranger(data = d, dependent.variable.name = "y", probability = TRUE, splitrule = "hellinger",
                                     min.node.size = 10, num.threads = threads, verbose = FALSE),
    predict = in_blocks(function(m, d, at) {
      periods <- ceiling(max(at))
      p <- predict(m, by_period(d, rep(periods, nrow(d))), num.threads = threads, verbose = FALSE)
      hazard <- matrix(p$predictions[, "1"], ncol = periods, byrow = TRUE)
      step_at(1 - matrixStats::rowCumprods(1 - hazard), seq_len(periods), at, 0)
    })
  )
)

# What a peer lacks is built on its predictions, with the least work that the job needs.
peer <- modifyList(list(
  prepare = identity,
  evaluate = function(m, d, at) {
    points <- min(100, 5e7 %/% nrow(d))  # as ours
    risk <- peer$predict(m, d, seq(0, max(at), length.out = points + 1)[-1])
    concordance(Surv(d$time, d$event) ~ risk[, points])
    riskRegression::Score(list(risk[, ceiling(points * (at / max(at)))]), Hist(time, event) ~ 1, d[c("time", "event")],
                          times = at, se.fit = FALSE, null.model = FALSE, contrasts = FALSE)
  },
  importance = function(m, d, at) for (name in names(features(d))) {
    peer$predict(m, replace(d, name, list(sample(d[[name]]))), at)
  },
  pdp = function(m, d, at) for (value in pdp_grid(d)) peer$predict(m, replace(d, task$feature, value), at)
), peers[[request$peer]])

say <- function(...) { cat(..., "\n"); flush(stdout()) }
timed <- function(name, call) {
  invisible(gc())
  say("begin", Sys.getpid(), name)
  result <- withCallingHandlers(call, error = function(e) { say("failed"); message(request$peer, ": ", e) })
  say("end", grep("VmHWM", readLines("/proc/self/status"), value = TRUE))
  result
}
read <- function(path, like = NULL) {
  d <- fread(path, data.table = FALSE, stringsAsFactors = TRUE)
  # aorsf refuses a constant column.
  d <- d[if (is.null(like)) vapply(d, function(column) any(column != column[1]), TRUE) else names(like)]
  whole <- vapply(d, is.integer, TRUE)  # a column must have one type in every file
  d[whole] <- lapply(d[whole], as.numeric)
  for (name in names(Filter(is.factor, like))) {
    d[[name]] <- factor(d[[name]], levels(like[[name]]))
    d[[name]][is.na(d[[name]])] <- levels(like[[name]])[1]
  }
  d
}
package <- c("aorsf-vs" = "aorsf", "aorsf-net" = "aorsf", "aorsf-by-50" = "aorsf", rfsrc = "randomForestSRC", cforest = "party", coxnet = "glmnet")[request$peer]
suppressMessages(library(if (is.na(package)) request$peer else package, character.only = TRUE))
fit <- function(name, d) { d <- peer$prepare(d); timed(name, peer$fit(d)) }
run <- function(task) {
  if (task$call == "read") return(is.null(timed(task$name, fread(task$data, data.table = FALSE, nThread = threads))))
  if (task$call == "fit") return(is.null(fit(task$name, read(task$data))))
  new <- read(task$data, train)
  if (task$call == "evaluate") suppressMessages({library(prodlim); loadNamespace("riskRegression")})
  result <- timed(task$name, peer[[task$call]](model, new, task$at))
  if (!is.null(task$out)) fwrite(as.data.frame(matrix(result, nrow(new))), task$out)
}
for (job in request$jobs) {
  set.seed(1)
  if (!is.null(job$train)) model <- fit("fit", train <- read(job$train))
  for (task in job$tasks) {
    if (is.null(task$limit)) run(task) else suppressWarnings(parallel::mccollect(parallel::mcparallel(run(task))))
  }
}
