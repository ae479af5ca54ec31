#pragma once

#include "app/command.h"
#include "sharding/mesh.h"

namespace shardscope {

/// A `[start, end]` pair for each axis.
inline Json regionJson(const Region& region) {
    Json json = Json::array();
    for (const Interval& interval : region)
        json.push_back({interval.start, interval.end});
    return json;
}

/// Its nested lists of ranks.
inline Json meshJson(const ProcessMesh& mesh) {
    return Json::parse(mesh.text());
}

/// Puts the option's name before the error of a value that was read from it.
template <typename T>
Result<T> fromOption(std::string_view option, Result<T> value) {
    if (!value)
        return fail("{}: {}", option, value.error().message);
    return value;
}

} // namespace shardscope
