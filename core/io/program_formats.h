#pragma once

// The reader of each format, and what they share. Other code goes through program_reader.h.

#include "ir/program.h"

namespace shardscope::formats {

/// How deep blocks, lists and types may nest. Code that recurses over them relies on it.
inline constexpr int kDeepestNesting = 64;
/// The most axes that a tensor or a mesh may have.
inline constexpr std::size_t kMostAxes = 32;
/// Ranks count from 0 to below this.
inline constexpr std::int64_t kMostRanks = 1 << 20;

/// The format that a file's first bytes show, if they are a program's.
std::optional<ProgramFormat> detectFormat(std::string_view bytes);

// `name` stands for the input in errors. Text is already decoded.
Result<Program> parseDescBinary(std::string_view bytes, const std::string& name);
Result<Program> parseDescText(const std::string& text, const std::string& name);
Result<Program> parseDescListing(std::string_view text, const std::string& name);
Result<Program> parsePirJson(std::string_view text, const std::string& name);
Result<Program> parsePirListing(std::string_view text, const std::string& name);

/// Sets the ops' source lines from a side file: `[file, line]` or null for each op, an op before its blocks.
Result<void> applySources(Program& program, std::string_view json, const std::string& name);

/// Adds a variable to `block`, or lists it there too if another block has it already.
VarId declare(Program& program, Variable variable, int block);
/// A ProgramDesc slot. A name that no block declares becomes a variable without a shape.
Slot descSlot(Program& program, std::string name, std::span<const std::string> arguments);
/// Sets what follows from a ProgramDesc op's type and attributes: its role, and that `feed` makes a feed.
void completeDescOp(Program& program, Op& op);

/// From the lines of a Python traceback, sets the op's source and its compact `op_callstack`: the user's frames,
/// outermost first, each as `File "net.py", line 12, in forward` with its code on a second line.
void setCallStack(Op& op, std::span<const std::string_view> traceback);

/// The double with the digits of a float32: 0.1, and not 0.10000000149. It converts back to the same float.
double widened(float value);

/// The list that holds `items`: of integers (flags too), else of reals, else of their texts.
AttributeValue listOf(std::span<const AttributeValue> items);

/// A mesh from a file's numbers, which are checked first.
Result<ProcessMesh> meshFrom(Shape shape, std::span<const std::int64_t> ranks, std::vector<std::string> axisNames);
/// Checks a file's `dims_mapping` against its mesh.
Result<Layout> layoutFrom(const ProcessMesh& mesh, std::span<const std::int64_t> mapping);
/// Marks a mesh axis as partial. `reduction` is Paddle's number: sum, max, min, prod, avg.
Result<void> addPartial(Layout& layout, std::int64_t meshAxis, std::int64_t reduction);

/// Checks all that later code indexes by or recurses over: blocks, shapes and layouts.
Result<void> validate(const Program& program);

} // namespace shardscope::formats
