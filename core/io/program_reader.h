#pragma once

#include "io/scenario.h"
#include "ir/program.h"

namespace shardscope {

/// Reads a program in any of its formats, which it recognises by content.
Result<Program> readProgram(const std::filesystem::path& file);
/// `name` stands for the bytes in errors.
Result<Program> parseProgram(std::string_view bytes, const std::string& name);
/// `where` is the place of the text's first line.
Result<Program> parseSketch(std::string_view text, const Location& where = {});
/// A scenario's file or sketch, with the source lines of its side file. It does not read the startup.
Result<Program> readProgram(const ProgramSource& source);

} // namespace shardscope
