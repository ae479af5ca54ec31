#include "io/trace/event_kinds.h"

#include "base/text.h"

#include <algorithm>

namespace shardscope {
namespace {

bool hasAny(std::string_view text, std::initializer_list<std::string_view> parts) {
    return std::ranges::any_of(parts, [&](std::string_view part) { return text.find(part) != std::string_view::npos; });
}

bool isAny(std::string_view text, std::initializer_list<std::string_view> words) {
    return std::ranges::find(words, text) != words.end();
}

SpanKind kernelKind(const EventLabel& label) {
    const std::string& name = label.name;
    if (name.starts_with("nccl") || name.starts_with("hccl") || name.starts_with("rccl") ||
        hasAny(name, {"ncclKernel", "ncclDevKernel"}))
        return SpanKind::Communication;
    if (hasAny(name, {"Memcpy", "Memset", "MEMCPY", "MEMSET"}) || name.starts_with("dma") ||
        isAny(label.category, {"Memcpy", "Memset", "gpu_memcpy", "gpu_memset"}))
        return SpanKind::Memory;
    return label.category == "cuda_sync" || name.ends_with(" Sync") || name.starts_with("event_") ? SpanKind::Wait
                                                                                                  : SpanKind::Compute;
}

SpanKind kindOf(const EventLabel& label, bool onDevice) {
    const std::string& name = label.name;
    const std::string& category = label.category;
    if (category == kInstantCategory)
        return SpanKind::Annotation;
    // Shardscope's own files say what a device's span is.
    if (label.onDevice && !isAny(category, {"communication", "wait", "memory"}))
        return kernelKind(label);
    if (isAny(category, {"Operator", "cpu_op", "compute"}))
        return SpanKind::Compute;
    if (isAny(category, {"Communication", "communication"}) || name.starts_with("gloo:"))
        return SpanKind::Communication;
    if (category == "wait")
        return SpanKind::Wait;
    if (category == "memory")
        return SpanKind::Memory;
    if (!onDevice && !category.empty() && !name.starts_with(category))
        return SpanKind::Annotation;
    if (isAny(category, {"Forward", "Backward", "Optimization", "Dataloader", "ProfileStep", "step"}))
        return SpanKind::Annotation;
    // What is left has only its name to go by: Horovod, BytePS, TensorFlow and pipeline schedules.
    if (name.starts_with("NEGOTIATE_") || name.starts_with("WAIT") || name.starts_with("QUEUE"))
        return SpanKind::Wait;
    if (const SpanKind kind = kernelKind(label); kind != SpanKind::Compute)
        return kind;
    if (commKindIn(name) || hasAny(name, {"PUSH", "PULL", "COMMUNICATION", "clip-main-grad"}))
        return SpanKind::Communication;
    return parseInteger(name) ? SpanKind::Annotation : SpanKind::Compute;
}

} // namespace

std::optional<CommKind> commKindIn(std::string_view name) {
    static constexpr std::pair<std::string_view, CommKind> kWords[] = {{"allreduce", CommKind::AllReduce},
                                                                       {"reducescatter", CommKind::ReduceScatter},
                                                                       {"allgather", CommKind::AllGather},
                                                                       {"alltoall", CommKind::AllToAll},
                                                                       {"sendrecv", CommKind::AllToAll},
                                                                       {"broadcast", CommKind::Broadcast},
                                                                       {"barrier", CommKind::AllReduce},
                                                                       {"kernelreduce", CommKind::Reduce},
                                                                       {"gloo:reduce", CommKind::Reduce},
                                                                       {"send", CommKind::Send},
                                                                       {"recv", CommKind::Recv}};
    std::string text = lowerCase(name.substr(0, name.find('(')));
    std::erase_if(text, [](char c) { return c == '_' || c == '-'; });
    for (const auto& [word, kind] : kWords)
        if (text.find(word) != std::string::npos)
            return kind;
    return text == "reduce" ? std::optional(CommKind::Reduce) : std::nullopt;
}

int torchElementSize(std::string_view dtype) {
    if (isAny(dtype, {"Double", "Long"}))
        return 8;
    if (isAny(dtype, {"Float", "Int"}))
        return 4;
    if (isAny(dtype, {"Half", "BFloat16", "Short"}))
        return 2;
    return isAny(dtype, {"Byte", "Char", "Bool"}) || dtype.starts_with("Float8") ? 1 : 0;
}

Site siteOf(const EventLabel& label, bool onDevice) {
    Site site{.name = label.name, .label = label.category, .kind = kindOf(label, onDevice)};
    const auto part = partOf(label);
    if (part == Phase::Kind::Backward || hasAny(label.name, {"_grad", "GradNode", "Backward"}))
        site.role = OpRole::Backward;
    else if (part)
        site.role = part == Phase::Kind::Forward ? OpRole::Forward : OpRole::Optimize;
    return site;
}

std::optional<int> stepNumberOf(const EventLabel& label) {
    const bool isStep = label.name.starts_with("ProfileStep#") || label.name.starts_with("ProfilerStep#");
    const bool isJobStep = label.category == "step" && label.name.starts_with("step");
    if ((!isStep && !isJobStep) || label.category.starts_with("gpu_"))
        return std::nullopt;
    const auto number =
        parseInteger(std::string_view(label.name).substr(isStep ? label.name.find('#') + 1 : label.category.size()));
    return number && *number >= 0 && *number < INT32_MAX ? std::optional(static_cast<int>(*number)) : std::nullopt;
}

std::optional<Phase::Kind> partOf(const EventLabel& label) {
    const std::string& word = label.category.empty() ? label.name : label.category;
    if (isAny(word, {"Forward", "forward", "forward-compute"}))
        return Phase::Kind::Forward;
    if (isAny(word, {"Backward", "backward", "backward-compute"}))
        return Phase::Kind::Backward;
    if (isAny(word, {"Optimization", "optimizer"}))
        return Phase::Kind::Update;
    return std::nullopt;
}

} // namespace shardscope
