#pragma once

#include <QString>

namespace shardscope {

/// A user's name as a menu must be given it, for it reads "&" as the mark of a mnemonic.
inline QString menuText(QString text) {
    return text.replace('&', "&&");
}

} // namespace shardscope
