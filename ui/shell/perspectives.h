#pragma once

#include "workspace/workspace.h"

#include <QStringList>

namespace shardscope {

/// How well a perspective suits what is open. The best one is shown on opening; the first wins a tie.
enum class Fit : std::uint8_t { None, Offered, Good, Best };

/// One job's arrangement of panels, which it names as panels.def does. A panel that does not exist is left out.
struct Perspective {
    QString id;
    QString title;
    QString main;
    QStringList left;
    QStringList right;
    QStringList bottom;
    Fit (*fit)(const Workspace&) = nullptr;
    /// It is offered even while nothing is open.
    bool standsAlone = false;
};

/// In the order of their tabs.
std::span<const Perspective> perspectives();

/// The element that the job is about, if any: the first wrong value, or the one that its first finding names.
std::optional<Located> wrongValueOf(const Workspace& workspace);

} // namespace shardscope
