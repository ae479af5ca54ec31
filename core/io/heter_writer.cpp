#include "io/heter_writer.h"

#include "io/files.h"
#include "io/program_writer.h"
#include "io/ps_protos.h"

namespace shardscope {

Result<std::vector<std::filesystem::path>> writeStages(const ps::Plan& plan, const heter::Split& split,
                                                       const std::filesystem::path& folder,
                                                       std::span<const std::filesystem::path> inputs) {
    std::vector<std::pair<std::filesystem::path, std::string>> files;
    for (std::size_t stage = 0; stage < split.stages.size(); ++stage)
        files.emplace_back(folder / fmt::format("stage{}.pdmodel", stage),
                           SS_TRY(encodeProgramDesc(*split.stages[stage].program)));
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
