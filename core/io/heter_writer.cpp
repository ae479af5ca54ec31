#include "io/heter_writer.h"

#include "io/files.h"
#include "io/program_writer.h"
#include "io/ps_protos.h"

namespace shardscope {
namespace {

using Endpoints = std::vector<std::string>;

/// The servers, and then each stage's workers, on one host and in ports from 6170 on, as a local launch has them.
std::vector<Endpoints> localEndpoints(const ps::Plan& plan, const heter::Split& split) {
    constexpr int kFirstPort = 6170, kPortsOfHost = 50'000;
    std::vector<int> counts = {plan.config.servers};
    for (const heter::Stage& stage : split.stages)
        counts.push_back(stage.workers);
    std::vector<Endpoints> lists;
    int next = 0;
    for (const int count : counts)
        for (Endpoints& list = lists.emplace_back(); std::ssize(list) < count; ++next)
            list.push_back(fmt::format("127.0.0.{}:{}", 1 + next / kPortsOfHost, kFirstPort + next % kPortsOfHost));
    return lists;
}

/// As the stage's first worker has it.
Program withEndpoints(Program program, std::size_t stage, std::span<const Endpoints> lists) {
    const std::span<const Endpoints> stages = lists.subspan(1);
    std::int64_t worker = 0;
    for (const Endpoints& before : stages.first(stage))
        worker += std::ssize(before);
    for (Block& block : program.blocks) {
        for (Op& op : block.ops) {
            if (op.type == "heter_listen_and_serv")
                op.attributes.set("endpoint", stages[stage].front());
            if (op.type == "send_and_recv" || op.type == "send_barrier") {
                op.attributes.set("endpoints", lists.front());
                op.attributes.set("trainer_id", worker);
            }
            if (op.type == "send_and_recv") {
                op.attributes.set("next_endpoints", stage + 1 < stages.size() ? stages[stage + 1] : Endpoints());
                op.attributes.set("previous_endpoints", stage > 0 ? stages[stage - 1] : Endpoints());
            }
        }
    }
    return program;
}

} // namespace

Result<std::vector<std::filesystem::path>> writeStages(const ps::Plan& plan, const heter::Split& split,
                                                       const std::filesystem::path& folder,
                                                       std::span<const std::filesystem::path> inputs) {
    std::vector<std::pair<std::filesystem::path, std::string>> files;
    const std::vector<Endpoints> endpoints = localEndpoints(plan, split);
    for (std::size_t stage = 0; stage < split.stages.size(); ++stage)
        files.emplace_back(folder / fmt::format("stage{}.pdmodel", stage),
                           SS_TRY(encodeProgramDesc(withEndpoints(*split.stages[stage].program, stage, endpoints))));
    if (const ProgramPtr startup = plan.trainers.empty() ? nullptr : plan.trainers.front().programs().startup)
        files.emplace_back(folder / "stage.startup.pdmodel", SS_TRY(encodeProgramDesc(*startup)));
    files.emplace_back(folder / "worker.prototxt", SS_TRY(encodePsParameter(plan, std::nullopt)));
    for (int server = 0; server < plan.config.servers; ++server)
        files.emplace_back(folder / fmt::format("server{}.prototxt", server), SS_TRY(encodePsParameter(plan, server)));
    std::error_code ignored;
    for (const auto& [file, bytes] : files)
        for (const std::filesystem::path& input : inputs)
            if (equivalent(input, file, ignored))
                return fail(Location{file.string()},
                            "this is one of the job's inputs; write the plan to another folder");
    std::vector<std::filesystem::path> written;
    for (const auto& [file, bytes] : files) {
        SS_TRY(writeFile(file, bytes));
        written.push_back(file);
    }
    return written;
}

} // namespace shardscope
