#include "io/json_syntax.h"

#include "base/text.h"
#include "io/file_content.h"

#include <nlohmann/json.hpp>

namespace shardscope {

Failure describeBadJson(std::string_view text, const std::string& name, std::string_view otherwise) {
    try {
        const nlohmann::json parsed = nlohmann::json::parse(text);
    } catch (const nlohmann::json::parse_error& error) {
        const std::size_t offset = std::min(error.byte - 1, text.size());
        if (trimmed(text.substr(offset)).empty())
            return fail(locate(text, offset, name), "the JSON is cut short");
        // The library's message ends in " - CAUSE", and may go on to quote the file at any length.
        std::string_view cause = error.what();
        cause.remove_prefix(cause.find(" - ") == std::string_view::npos ? 0 : cause.find(" - ") + 3);
        return fail(locate(text, offset, name), "this is not valid JSON: {}",
                    cause.substr(0, cause.find("; last read")));
    } catch (const nlohmann::json::exception&) {
        return fail(Location{name}, "the JSON holds a number that is out of range");
    }
    return fail(Location{name}, "the JSON cannot be read: {}", otherwise);
}

} // namespace shardscope
