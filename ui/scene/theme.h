#pragma once

#include "recording/queries.h"

#include <QBrush>
#include <QColor>
#include <QFont>

namespace shardscope {

/// Every colour and font, by what it means. The hues are Okabe and Ito's, which suit colour-blind readers.
struct Theme {
    static const Theme& light();
    static const Theme& dark();

    bool isDark = false;
    /// The window's frame, a picture's ground, and a card or box on that ground.
    QColor window, canvas, surface;
    QColor border, grid;
    /// Values are bright and their labels dim.
    QColor text, dimText;
    /// The one accent: selection and focus. `cursor` marks the time cursor, the op at it, and what just changed.
    QColor accent, cursor;
    QColor compute, communication, memory, sparse, failure, waiting, warning;
    /// Compute, by role. Forward is `compute`.
    QColor backward, optimize;

    QColor colorOf(SpanKind kind, OpRole role = OpRole::Forward) const;
    QColor colorOf(ActivityState state) const;
    /// `color` mixed into the canvas: a fill that `text` can stand on.
    QColor tint(const QColor& color, double strength = 0.22) const;
    /// Waiting is always hatched.
    QBrush hatch(const QColor& color) const { return {color, Qt::BDiagPattern}; }

    /// A shard's colour follows from its index, in every view and run.
    static QColor shardColor(std::int64_t index);
    /// Viridis, for a magnitude from 0 to 1.
    static QColor magnitudeColor(double fraction);
    /// Near black or white, whichever reads better on `fill`.
    static QColor textOn(const QColor& fill);

    /// Sizes are in pixels of the scene, so that a picture is the same on screen and in a file.
    static QFont font(int pixelSize = 12, QFont::Weight weight = QFont::Normal);
    static QFont monoFont(int pixelSize = 11);
};

} // namespace shardscope
