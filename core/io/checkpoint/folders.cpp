#include "io/checkpoint/folders.h"

#include "base/text.h"
#include "base/units.h"
#include "checkpoint/checks.h"

#include <algorithm>

namespace shardscope::checkpoint {

namespace fs = std::filesystem;

Result<std::vector<fs::path>> filesIn(const fs::path& folder) {
    std::error_code error;
    std::vector<fs::path> files;
    for (fs::directory_iterator at(folder.empty() ? "." : folder, error), end; !error && at != end; at.increment(error))
        files.push_back(folder / at->path().filename());
    if (error)
        return fail(Location{folder.string()}, "the folder cannot be read: {}", lowerCase(error.message()));
    std::ranges::sort(files);
    return files;
}

RankFiles numbered(std::span<const fs::path> files, std::string_view before, std::string_view after) {
    RankFiles found;
    for (const fs::path& file : files) {
        const std::string name = file.filename().string();
        if (name.size() <= before.size() + after.size() || !name.starts_with(before) || !name.ends_with(after))
            continue;
        const std::string digits = name.substr(before.size(), name.size() - before.size() - after.size());
        const auto number = parseInteger(digits);
        if (number && *number >= 0 && *number <= std::numeric_limits<Rank>::max() && std::to_string(*number) == digits)
            found[static_cast<Rank>(*number)] = file;
    }
    return found;
}

void reportMissing(Checkpoint& checkpoint, const std::set<Rank>& ranks, std::span<const std::string> files) {
    if (files.empty())
        return;
    checkpoint.findings.push_back(
        {.severity = Severity::Error,
         .code = "missing_rank",
         .message = fmt::format("Files of {} are missing: {}.", describeRanks(std::vector(ranks.begin(), ranks.end())),
                                listInWords(files)),
         .fix = "Each rank writes on its own host: copy all their files into one folder.",
         .place = {.rank = *ranks.begin()},
         .details = {{"ranks", std::vector<std::int64_t>(ranks.begin(), ranks.end())}}});
}

void reportStale(Checkpoint& checkpoint, const std::string& tensor, Severity severity, std::string message) {
    checkpoint.findings.push_back(
        findingAbout(tensor, severity, "stale_metadata", std::move(message),
                     "Save each checkpoint to a new folder: a second save can leave files of the first."));
}

void noteRead(Checkpoint& checkpoint, const Checkpoint& part) {
    checkpoint.files.push_back(part.path);
    checkpoint.findings.insert(checkpoint.findings.end(), part.findings.begin(), part.findings.end());
}

std::vector<std::string> enginePrefixes(std::span<const fs::path> files) {
    std::set<std::string> prefixes;
    for (const fs::path& file : files) {
        const std::string name = file.filename().string();
        const std::string prefix = name.substr(0, name.rfind("_dist"));
        for (const char* extension : {".pdattr", ".pdparams"})
            if (!name.starts_with("._") && !numbered({&file, 1}, prefix + "_dist", extension).empty())
                prefixes.insert(prefix);
    }
    return {prefixes.begin(), prefixes.end()};
}

} // namespace shardscope::checkpoint
