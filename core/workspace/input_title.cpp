#include "workspace/input_title.h"

#include "base/text.h"
#include "io/files.h"

namespace shardscope {

std::string titleOfInputs(std::span<const std::filesystem::path> paths) {
    constexpr std::size_t kLongestTitle = 120, kLongestNote = 1 << 16;
    if (paths.empty())
        return {};
    std::error_code error;
    std::filesystem::path path = std::filesystem::weakly_canonical(paths.front(), error);
    if (paths.size() > 1 || !path.has_filename())
        path = path.parent_path();
    if (const std::filesystem::path note = path / "about.txt";
        std::filesystem::file_size(note, error) <= kLongestNote) {
        const std::string text = decodeText(readFile(note).value_or(""));
        const std::string_view first = trimmed(std::string_view(text).substr(0, text.find('\n')));
        if (!first.empty() && first.size() <= kLongestTitle)
            return std::string(first);
    }
    return path.filename().string();
}

} // namespace shardscope
