#pragma once

#include "tests/support/test.h"
#include "workspace/workspace.h"

namespace shardscope::test {

inline Result<WorkspacePtr> openModel(const std::string& text) {
    Progress progress;
    return openScenario(SS_TRY(parseScenario(text, "job.yaml")), {}, progress);
}

inline std::string tinyModel(const std::string& model, const std::string& parallel) {
    return fmt::format("model: {{layers: 4, hidden: 16, heads: 4, sequence: 4, vocabulary: 12, global_batch: 8, {}}}\n"
                       "parallel: {{{}}}\nsteps: 2\nfidelity: values\n",
                       model, parallel);
}

inline std::string tinyRecommender(int tables, const std::string& parallel) {
    return fmt::format("model: {{type: dlrm, layers: 2, hidden: 8, tables: {}, vocabulary: 5, embedding: 4, "
                       "global_batch: 8}}\nparallel: {{{}}}\nsteps: 2\n",
                       tables, parallel);
}

/// Plain steps show a gradient that is scaled wrongly, which Adam would hide.
inline constexpr std::string_view kPlainSteps = "train: {optimizer: sgd, learning_rate: 0.5}\n";

inline void verifyMatches(const std::string& text) {
    const WorkspacePtr workspace = must(openModel(text));
    const std::string problem = workspace->findings.empty() ? "" : workspace->findings.front().message;
    QVERIFY2(workspace->matchesOneDevice == true && problem.empty(), (text + problem).c_str());
}

} // namespace shardscope::test
