#pragma once

#include "heter/suggest.h"
#include "workspace/workspace.h"

#include <array>

namespace shardscope {

/// The forward ops that a cut can pass. It leaves at least one on each side.
struct CutRange {
    /// Their indices in block 0, in order; and how many of them are above the cut now.
    std::vector<int> ops;
    int above = 0;
    /// Who has an op above it and below it: "cpu", "party B".
    std::array<std::string, 2> owners;

    int nearest(int wanted) const { return std::max(std::min(wanted, static_cast<int>(ops.size()) - 1), 1); }
    bool movable() const { return ops.size() > 2; }
};

/// A heter or federated job: how it is cut, and how its micro-batches went through.
struct HeterReport {
    heter::Setup setup;
    /// Its `split` is absent if the program cannot be cut; the findings then say why.
    heter::Planned planned;
    /// The forward ops and their devices. A federated job has no design.
    heter::Outline outline;
    std::optional<heter::Design> design;
    /// By cut. Empty if the program cannot be split.
    std::vector<CutRange> cuts;
    /// What other designs would cost, and this one's closed-form bound. Absent where the shapes cannot be followed.
    std::optional<heter::Profile> profile;
    std::optional<heter::Bound> bound;
    /// Absent if nothing ran.
    std::optional<heter::Flows> flows;

    /// The closed-form bound of any design, in samples a second; 0 if it is not known.
    double boundOf(const heter::Design& other) const;
    /// The design with so many of a cut's ops above it.
    heter::Design designWithCut(int cut, int above) const;
    /// When the first gradient leaves for the trainers, so that the pipeline is full.
    Moment busyMoment() const;
    /// The first worker of a stage.
    ProcessId processOf(int stage) const;
};

/// Plans, and unless the options say otherwise runs, the heter or federated job of `workspace.scenario`. A program that
/// cannot be cut gives a workspace with no run, whose findings point into it.
Result<void> runHeterJob(Workspace& workspace, const OpenOptions& options, Progress& progress);

/// The workspace's scenario with these devices and workers.
Scenario scenarioWith(const Workspace& workspace, const heter::Design& design);
/// The same with so many of a cut's ops above it.
Scenario scenarioWithCut(const Workspace& workspace, int cut, int above);

} // namespace shardscope
