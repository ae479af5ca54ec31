#pragma once

#include "base/finding.h"
#include "ui/scene/theme.h"

namespace shardscope {

inline QColor colorOf(Severity severity, const Theme& theme) {
    return severity == Severity::Error ? theme.failure : severity == Severity::Warning ? theme.warning : theme.accent;
}

} // namespace shardscope
