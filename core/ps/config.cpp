#include "ps/config.h"

#include <algorithm>

namespace shardscope::ps {

std::string_view nameOf(Mode mode) {
    constexpr std::string_view kNames[] = {"sync", "half_async", "async", "geo"};
    return kNames[static_cast<int>(mode)];
}

const Setting* Settings::find(std::string_view key) const {
    const auto found = std::ranges::find(m_items, key, &Setting::key);
    return found == m_items.end() ? nullptr : &*found;
}

std::string Settings::text(std::string_view key) const {
    const Setting* setting = find(key);
    return setting != nullptr ? formatAttribute(setting->value) : "";
}

double Settings::number(std::string_view key) const {
    const Setting* setting = find(key);
    if (setting == nullptr)
        return 0;
    if (const auto* whole = std::get_if<std::int64_t>(&setting->value))
        return static_cast<double>(*whole);
    if (const auto* flag = std::get_if<bool>(&setting->value))
        return *flag ? 1 : 0;
    const auto* real = std::get_if<double>(&setting->value);
    return real != nullptr ? *real : 0;
}

void Settings::set(Setting setting) {
    const auto found = std::ranges::find(m_items, setting.key, &Setting::key);
    (found == m_items.end() ? m_items.emplace_back() : *found) = std::move(setting);
}

void Settings::fill(const std::string& key, AttributeValue value, std::string why, Source source) {
    if (find(key) == nullptr)
        m_items.push_back({key, std::move(value), source, std::move(why)});
}

Settings communicatorFlags(const Config& config, Mode mode) {
    const auto cpus = config.environment.find("CPU_NUM");
    const std::int64_t threads = cpus == config.environment.end() ? 1 : cpus->second;
    Settings flags;
    const auto add = [&](const std::string& name, std::int64_t otherwise, const char* why) {
        if (const auto given = config.environment.find("FLAGS_communicator_" + name); given != config.environment.end())
            flags.set({name, given->second});
        flags.fill(name, otherwise, why);
    };
    for (const char* name : {"max_merge_var_num", "send_queue_size"}) {
        if (mode == Mode::Geo)
            add(name, config.kSteps, "k_steps");
        else if (mode == Mode::Async)
            add(name, threads, "CPU_NUM");
        else
            flags.fill(name, threads, "always CPU_NUM in this mode");
    }
    add("thread_pool_size", 5, "default");
    add("send_wait_times", 5, "default");
    if (mode == Mode::Async) {
        add("independent_recv_thread", 1, "default");
        add("min_send_grad_num_before_recv", threads, "CPU_NUM");
        add("is_sgd_optimizer", 1, "default");
    }
    return flags;
}

} // namespace shardscope::ps
