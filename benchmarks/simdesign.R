# The study of simulation_functions.py in SimDesign. Usage: Rscript simdesign.R REPEATS
# Prints the wall and CPU seconds of runSimulation, and then the RMSEs.
suppressMessages(library(SimDesign))

design <- createDesign(df = c(3, 30), n = c(10, 30, 100))
generate <- function(condition, fixed_objects) rt(condition$n, condition$df)
analyse <- function(condition, dat, fixed_objects) c(mean = mean(dat), median = median(dat))
summarise <- function(condition, results, fixed_objects) {
  c(bias = bias(results, parameter = 0), rmse = RMSE(results, parameter = 0))
}

times <- system.time(
  result <- runSimulation(
    design, as.integer(commandArgs(TRUE)[1]), generate, analyse, summarise,
    seed = seq_len(nrow(design)), save = FALSE, verbose = FALSE, progress = FALSE
  )
)
cat(times[["elapsed"]], times[["user.self"]] + times[["sys.self"]], "\n")
cat(rbind(result$rmse.mean, result$rmse.median), "\n")
