#pragma once

#include <QRectF>
#include <QStringList>

#include <functional>

class QPainter;

namespace shardscope::test {

/// Lets `paint` draw a picture of this size, and says which of its texts run into each other or over its edge. Text
/// that a later opaque shape covers does not count.
QStringList illegibleTexts(QSize size, const std::function<void(QPainter&)>& paint);

} // namespace shardscope::test
