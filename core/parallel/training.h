#pragma once

#include "ir/program.h"

namespace shardscope {

/// How to train a program that has only its forward part.
struct Training {
    /// "" for the last scalar that the program computes.
    std::string loss;
    /// sgd, momentum, adam or adamw.
    std::string optimizer = "sgd";
    double learningRate = 0.01;
    /// The global norm to clip gradients to.
    std::optional<double> clipNorm;
    Location where;
};

struct TrainingPrograms {
    Program main;
    Program startup;
};

/// Appends gradient and optimizer ops in the program's own dialect. `startup` may be null.
Result<TrainingPrograms> appendTraining(const Program& main, const Program* startup, const Training& training);

} // namespace shardscope
