#pragma once

#include "ui/document/document.h"

namespace shardscope {

/// Marks the cursor and the selection. With no name it is called after what happens there, and is not added twice.
void addBookmark(Document& document, const QString& name = {});
void goToBookmark(Document& document, std::size_t index);
/// To the next in time, round the ends.
void goToBookmark(Document& document, Direction direction);

} // namespace shardscope
