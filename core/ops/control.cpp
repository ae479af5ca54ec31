#include "ops/control.h"

#include <algorithm>
#include <array>

namespace shardscope {
namespace {

struct ControlName {
    std::string_view type;
    Control control;
};

constexpr std::array kControlNames = {
    ControlName{"while", Control::While},
    ControlName{"pd_op.while", Control::While},
    ControlName{"conditional_block", Control::If},
    ControlName{"conditional_block_infer", Control::If},
    ControlName{"pd_op.if", Control::If},
    ControlName{"pylayer", Control::Call},
    ControlName{"pd_op.pylayer", Control::Call},
    ControlName{"cf.yield", Control::Yield},
    ControlName{"cf.stack_create", Control::StackCreate},
    ControlName{"cf.tuple_push", Control::StackPush},
    ControlName{"cf.tuple_pop", Control::StackPop},
    ControlName{"cf.has_elements", Control::StackHasElements},
    ControlName{"feed", Control::Feed},
    ControlName{"read", Control::Feed},
    ControlName{"pd_op.data", Control::Feed},
    ControlName{"pd_op.feed", Control::Feed},
    ControlName{"builtin.parameter", Control::Declaration},
    ControlName{"fetch", Control::Declaration},
    ControlName{"fetch_v2", Control::Declaration},
    ControlName{"create_py_reader", Control::Declaration},
    ControlName{"create_double_buffer_reader", Control::Declaration},
};

} // namespace

Control controlOf(const Op& op) {
    const auto* found = std::ranges::find(kControlNames, std::string_view(op.type), &ControlName::type);
    if (found == kControlNames.end())
        return Control::None;
    const bool steers = found->control == Control::While || found->control == Control::If;
    if ((steers || found->control == Control::Call) && op.blocks.empty())
        return Control::None;
    return steers && conditionOf(op) == kNoVar ? Control::None : found->control;
}

VarId conditionOf(const Op& op) {
    for (const Slot& slot : op.inputs)
        if (slot.name.empty() || slot.name == "Condition" || slot.name == "Cond")
            return slot.variables.empty() ? kNoVar : slot.variables.front();
    return kNoVar;
}

} // namespace shardscope
