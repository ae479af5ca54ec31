#pragma once

// Lowers PIR, from JSON or from a listing, into a Program.

#include "ir/program.h"

namespace shardscope::formats {

/// A result or a block argument.
struct PirValue {
    /// How operands name it: "%24". Empty for a result that is not computed.
    std::string label;
    /// Its kind, dtype, shape and layout.
    Variable type;
};

class PirBuilder {
public:
    PirBuilder(ProgramFormat format, const std::string& name);

    /// Appends `op`, which has its type, attributes and sharding. An empty operand is an absent one.
    Result<OpRef> addOp(int block, Op op, const std::vector<std::string>& operands, std::vector<PirValue> results);
    /// Opens the next block that `owner` runs.
    int addBlock(OpRef owner);
    /// A keyword argument has a `name`, and is a variable that comes from outside; others go by position.
    Result<VarId> addArgument(int block, PirValue value, const std::string& name = {});
    /// The variable of a label. One that nothing defines is added without a shape.
    VarId variableOf(const std::string& label);

    Program& program() { return m_program; }

private:
    Result<VarId> define(int block, PirValue value, const std::string& name);

    Program m_program;
    absl::flat_hash_map<std::string, VarId> m_values;
};

} // namespace shardscope::formats
