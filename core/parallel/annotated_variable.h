#pragma once

#include "base/text.h"
#include "ir/program.h"

namespace shardscope {

/// The variable that an annotation at `where` names, or an error that suggests the nearest name.
inline Result<VarId> annotatedVariable(const Program& program, const std::string& name, const Location& where) {
    if (const VarId id = program.find(name); id != kNoVar)
        return id;
    std::vector<std::string> names;
    for (const Variable& variable : program.variables())
        names.push_back(variable.name);
    return fail(where, "'{}' is annotated, but the program has no such variable{}", name, suggestion(name, names));
}

} // namespace shardscope
