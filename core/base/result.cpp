#include "base/result.h"

namespace shardscope {

std::string Location::text() const {
    std::string out = file;
    if (line > 0) {
        out += fmt::format("{}{}", file.empty() ? "line " : ":", line);
        if (column > 0)
            out += fmt::format(":{}", column);
    } else if (offset >= 0) {
        out += fmt::format("{}byte {}", file.empty() ? "" : ": ", offset);
    }
    return out;
}

std::string Location::shortText() const {
    return Location{file.substr(file.rfind('/') + 1), line}.text();
}

std::string Error::text() const {
    const std::string place = where.text();
    return place.empty() ? message : place + ": " + message;
}

Failure detail::makeFailure(Location where, fmt::string_view format, fmt::format_args args) {
    return Failure(Error{fmt::vformat(format, args), std::move(where)});
}

Failure failAt(const Location& where, Error error) {
    if (error.where.file.empty()) {
        if (error.where.line == 0 && error.where.offset < 0)
            error.where = where;
        else
            error.where.file = where.file;
    }
    return Failure(std::move(error));
}

Failure cancelled() {
    return Failure(Error{"cancelled", {}, "cancelled"});
}

} // namespace shardscope
