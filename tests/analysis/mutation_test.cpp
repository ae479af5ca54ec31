#include "analysis/divergence.h"
#include "analysis/hang.h"
#include "analysis/twin.h"
#include "ops/evaluate.h"
#include "tests/analysis/mutations.h"
#include "tests/support/jobs.h"

#include <cmath>

namespace shardscope {

using namespace test;
namespace fs = std::filesystem;

class MutationTest : public QObject {
    Q_OBJECT

    /// Paddle's own programs for each rank, beside its one-device program.
    static WorkspacePtr openRanks(const fs::path& folder, int steps) {
        Scenario scenario = must(readScenario(folder / "ranks/scenario.yaml"));
        const fs::path whole = fs::exists(folder / "one-device") ? folder / "one-device" : folder;
        scenario.oneDevice = must(readScenario(whole / "scenario.yaml")).program;
        Progress progress;
        return must(openScenario(scenario, {.steps = steps}, progress));
    }

    static std::vector<fs::path> cases() {
        std::vector<fs::path> found;
        for (const char* area : {"corpus/paddle/parallel", "corpus/paddle/pir"})
            for (const auto& entry : fs::directory_iterator(sharedPath(area)))
                if (fs::exists(entry.path() / "ranks/scenario.yaml"))
                    found.push_back(entry.path());
        std::ranges::sort(found);
        return found;
    }

    static bool differ(const Tensor& a, const Tensor& b) {
        for (std::int64_t i = 0; a.known() && b.known() && i < std::min(a.count(), b.count()); ++i)
            if (!(std::abs(a.at(i) - b.at(i)) <= 1e-6 + 1e-4 * std::abs(b.at(i))))
                return true;
        return a.count() != b.count();
    }

    /// Judged against the unchanged ranks, and not by the twin: the fetches, and each rank's last parameters.
    static bool changesOutcome(const Run& run, const Run& clean) {
        if (run.outcome != clean.outcome)
            return true;
        for (const auto& [name, values] : clean.fetched)
            for (std::size_t step = 0; step < values.size(); ++step)
                if (differ(run.fetched.at(name)[step], values[step]))
                    return true;
        for (const auto& [name, whole] : clean.parameters)
            for (ProcessId rank = 0; rank < std::ssize(clean.recording->processes); ++rank)
                if (const auto held = heldAt(*clean.recording, rank, name, kNever);
                    held && differ(lastValue(run, rank, name), held->tensor))
                    return true;
        return false;
    }

    static std::vector<Finding> findingsOf(const Job& job, const Run& run, const Run& twin) {
        std::vector<Finding> findings = run.findings;
        for (Finding& finding :
             run.outcome == Outcome::Finished ? compareWithTwin(job, run, twin).findings : diagnoseHang(*run.recording))
            findings.push_back(std::move(finding));
        return findings;
    }

private slots:
    void noUnchangedJobRaisesAnAlarm() {
        SKIP_WITHOUT_SHARED();
        for (const fs::path& folder : cases()) {
            const WorkspacePtr workspace = openRanks(folder, 3);
            const Finding* error = firstError(workspace->findings);
            QVERIFY2(workspace->matchesOneDevice == true, (folder.string() + (error ? error->message : "")).c_str());
        }
        qInfo("0 false alarms in %zu unchanged jobs", cases().size());
    }

    /// SHARDSCOPE_MUTATION_SEED plants other faults.
    void plantedFaultsAreTraced() {
        SKIP_WITHOUT_SHARED();
        const RandomKey seed(qEnvironmentVariableIntValue("SHARDSCOPE_MUTATION_SEED"));
        int planted = 0, changed = 0, traced = 0;
        std::set<std::string> kinds;
        for (const fs::path& folder : cases()) {
            const WorkspacePtr clean = openRanks(folder, 1);
            const std::string name = (folder.parent_path().filename() / folder.filename()).string();
            for (const std::string& kind : mutationKinds()) {
                const auto mutant = mutate(*clean->job, kind, seed.with(name).with(kind));
                if (!mutant)
                    continue;
                ++planted;
                kinds.insert(kind);
                const Run run = runJob(mutant->job);
                if (!changesOutcome(run, *clean->run))
                    continue;
                ++changed;
                const std::vector<Finding> findings = findingsOf(mutant->job, run, *clean->twin);
                const Finding* error = firstError(findings);
                QVERIFY2(error == nullptr || error->message.find(": 0 of ") == std::string::npos,
                         error ? error->message.c_str() : "");
                const auto accepted = mutant->accepted.find(error ? error->place.rank.value_or(-1) : -1);
                if (accepted != mutant->accepted.end() && accepted->second.contains(error->place.op))
                    ++traced;
                else
                    qInfo("%s",
                          fmt::format("{}: {}: blamed op {} of rank {}: {} {}", name, mutant->description,
                                      error ? error->place.op.index : -1, error ? error->place.rank.value_or(-1) : -1,
                                      error ? error->message : "nothing",
                                      error && !error->evidence.empty() ? error->evidence.front() : "")
                              .c_str());
            }
        }
        qInfo("%d faults of %zu kinds; %d change the outcome; %d are traced (%.1f%%)", planted, kinds.size(), changed,
              traced, 100.0 * traced / changed);
        QVERIFY(planted >= 200 && kinds.size() >= 10);
        QVERIFY(100 * traced >= 95 * changed);
    }

    void gradientsThatAreNotAveragedAreTwiceTheReference() {
        SKIP_WITHOUT_SHARED();
        const WorkspacePtr clean = openRanks(sharedPath("corpus/paddle/parallel/gpt-dp2-clip"), 1);
        Job job = *clean->job;
        for (RankSpec& rank : job.ranks) {
            Program program = *rank.main;
            QVERIFY(std::erase_if(program.blocks[0].ops, [](const Op& op) {
                        return op.type == "scale" && op.attributes.real("scale") == 0.5 &&
                               op.input("X")[0] == op.output("Out")[0];
                    }) > 10);
            rank.main = std::make_shared<const Program>(std::move(program));
        }
        const TwinComparison comparison = compareWithTwin(job, runJob(job), *clean->twin);
        QCOMPARE(comparison.matches, false);
        QCOMPARE(comparison.findings.front().message, "The gradients are 2.0 times the reference in step 1.");
        QCOMPARE(comparison.divergence->pattern, Divergence::Pattern::ConstantFactor);
        VERIFY_CONTAINS(comparison.divergence->cause, "all_reduce sums 2 terms");
    }
};

SHARDSCOPE_TEST(MutationTest)

} // namespace shardscope

#include "mutation_test.moc"
