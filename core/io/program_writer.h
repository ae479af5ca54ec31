#pragma once

#include "ir/program.h"

namespace shardscope {

/// The bytes of a binary ProgramDesc that Paddle loads. It fails on PIR ops and sketches, which have no such form.
///
/// Layouts are not written, since the format has no place for them. An op's `blocks` and `role` count over its
/// `sub_block` and `op_role` attributes. An attribute that no file gave a type gets the one that Paddle declares.
Result<std::string> encodeProgramDesc(const Program& program);

} // namespace shardscope
