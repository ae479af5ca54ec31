#include "sim/interventions.h"

#include "base/units.h"

namespace shardscope {
namespace {

std::string startInWords(const Intervention& fault) {
    return fault.step ? fmt::format("step {}", *fault.step + 1) : fault.at == 0 ? "the start" : formatTime(fault.at);
}

std::string periodInWords(const Intervention& fault) {
    if (fault.length)
        return fmt::format(" for {} from {}", formatTime(*fault.length), startInWords(fault));
    return fault.step || fault.at > 0 ? fmt::format(" from {} on", startInWords(fault)) : "";
}

std::string editInWords(const Intervention& edit) {
    std::string what = edit.key ? fmt::format("key {} of '{}'", *edit.key, edit.variable) : "'" + edit.variable + "'";
    if (edit.element)
        what = fmt::format("element {} of {}", *edit.element, what);
    const std::string_view verb = edit.change == Intervention::Change::Set     ? "set to"
                                  : edit.change == Intervention::Change::Scale ? "multiplied by"
                                                                               : "increased by";
    return fmt::format("on {}, {} is {} {:g} at {}", edit.who, what, verb, edit.operand, startInWords(edit));
}

} // namespace

double Intervention::edited(std::int64_t index, double old) const {
    if (element && *element != index)
        return old;
    return change == Change::Set ? operand : change == Change::Scale ? old * operand : old + operand;
}

std::string describe(const Intervention& fault) {
    using Kind = Intervention::Kind;
    const std::string link = fault.peer.empty() ? fmt::format("every link of {}", fault.who)
                                                : fmt::format("the link between {} and {}", fault.who, fault.peer);
    switch (fault.kind) {
    case Kind::Slow:
        return fmt::format("{} takes {:g} times as long to compute{}", fault.who, fault.factor, periodInWords(fault));
    case Kind::Kill:
        return fmt::format("{} is killed at {}", fault.who, startInWords(fault));
    case Kind::Restart:
        return fmt::format("{} restarts from its last save at {}{}", fault.who, startInWords(fault),
                           fault.length ? ", which takes " + formatTime(*fault.length) : "");
    case Kind::CapMemory:
        return fmt::format("{} has only {} of memory{}", fault.who, formatBytes(fault.bytes), periodInWords(fault));
    case Kind::SlowLink:
        return fmt::format("{} is {:g} times slower{}", link, fault.factor, periodInWords(fault));
    case Kind::CutLink:
        return fmt::format("{} is cut{}", link, periodInWords(fault));
    case Kind::Drop:
        return fmt::format(
            "the first {}{}{} from {}{} after {} {} lost", fault.count == 1 ? "" : fmt::format("{} ", fault.count),
            fault.message.empty() ? "" : fault.message + " ", fault.count == 1 ? "message" : "messages", fault.who,
            fault.peer.empty() ? "" : " to " + fault.peer, startInWords(fault), fault.count == 1 ? "is" : "are");
    case Kind::Edit:
        break;
    }
    return editInWords(fault);
}

std::string describe(const Ordering& ordering) {
    std::string text = ordering.sends == Ordering::Sends::Held ? "held sends" : "buffered sends";
    if (ordering.streams == Ordering::Streams::Serial)
        text += ordering.seed == 0 ? ", one collective at a time"
                                   : fmt::format(", one collective at a time in drawn order {}", ordering.seed);
    else if (ordering.seed != 0)
        text =
            fmt::format("{}drawn delays {}", ordering.sends == Ordering::Sends::Held ? "" : text + ", ", ordering.seed);
    return text;
}

} // namespace shardscope
