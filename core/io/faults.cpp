#include "io/faults.h"

#include "base/text.h"
#include "base/units.h"
#include "io/settings_file.h"

#include <algorithm>
#include <charconv>
#include <cmath>

namespace shardscope {
namespace {

using FaultKind = Intervention::Kind;

/// In the order of `Intervention::Kind` and `Intervention::Change`.
const std::vector<std::string> kFaultWords = {"slow",      "kill",     "restart", "cap_memory",
                                              "slow_link", "cut_link", "drop",    "edit"};
const std::vector<std::string> kChangeWords = {"set", "scale", "add"};

std::vector<std::string> keysOfFault(FaultKind kind) {
    static const std::vector<std::vector<std::string>> own = {{"factor", "for"},
                                                              {},
                                                              {"for"},
                                                              {"to"},
                                                              {"factor", "for"},
                                                              {"for"},
                                                              {"message", "count"},
                                                              {"variable", "key", "element", "set", "scale", "add"}};
    std::vector<std::string> keys = own[static_cast<std::size_t>(kind)];
    keys.insert(keys.end(), {kFaultWords[static_cast<std::size_t>(kind)], "at", "step"});
    return keys;
}

/// The one key among `words` that the mapping has, by its index there.
Result<std::size_t> oneKeyOf(const YamlField& entry, const std::vector<std::string>& words, std::string_view what) {
    std::optional<std::size_t> found;
    for (std::size_t i = 0; i < words.size(); ++i) {
        const YamlField* field = entry.find(words[i]);
        if (field != nullptr && found)
            return fail(field->keyPlace, "'{}' and '{}' are both given; keep one", words[*found], words[i]);
        if (field != nullptr)
            found = i;
    }
    if (found)
        return *found;
    std::string hint;
    for (const YamlField& child : entry.children)
        hint = hint.empty() ? suggestion(child.key, words) : hint;
    return fail(entry.where, "{} needs one of {}{}", what, join(words, ", "), hint);
}

/// A bare number is a rank, and "server0" is "server 0".
Result<std::string> readProcessName(const YamlField& field) {
    if (field.kind != YamlField::Kind::Scalar || trimmed(field.scalar).empty())
        return field.mustBe("a process, such as 'rank 3' or 'server 0'");
    std::string name = lowerCase(trimmed(field.scalar));
    const std::size_t digit = name.find_first_of("0123456789");
    if (parseInteger(name))
        return "rank " + name;
    if (digit != std::string::npos && digit > 0 && name.find(' ') == std::string::npos)
        name.insert(digit, " ");
    return name;
}

Result<Nanos> readFaultTime(const YamlField& field) {
    if (const auto time = parseDuration(field.scalar))
        return *time;
    return field.mustBe("a time with its unit, such as 1.5 ms");
}

Result<double> readOperand(const YamlField& field) {
    std::string word = lowerCase(trimmed(field.scalar));
    std::erase(word, '.');
    if (word == "nan")
        return NAN;
    if (word == "inf" || word == "+inf" || word == "-inf")
        return word.front() == '-' ? -HUGE_VAL : HUGE_VAL;
    return field.real();
}

Result<std::uint64_t> readUnsigned(const YamlField& field) {
    std::uint64_t number = 0;
    const char* end = field.scalar.data() + field.scalar.size();
    const auto [stop, error] = std::from_chars(field.scalar.data(), end, number);
    if (stop != end || error != std::errc())
        return field.mustBe("a whole number from 0");
    return number;
}

Result<void> readEdit(const YamlField& entry, Intervention& edit) {
    edit.variable = SS_TRY(SS_TRY(entry.require("variable"))->text());
    const std::size_t change = SS_TRY(oneKeyOf(entry, kChangeWords, "an edit"));
    edit.change = static_cast<Intervention::Change>(change);
    edit.operand = SS_TRY(readOperand(*entry.find(kChangeWords[change])));
    if (const YamlField* element = entry.find("element"))
        edit.element = SS_TRY(element->integer(0, INT64_MAX));
    if (const YamlField* key = entry.find("key"))
        edit.key = SS_TRY(readUnsigned(*key));
    return {};
}

Result<void> readTargets(const YamlField& field, Intervention& fault) {
    if (!fault.isOnLink() || field.kind != YamlField::Kind::List) {
        fault.who = SS_TRY(readProcessName(field));
        return {};
    }
    if (field.children.size() != 2)
        return field.mustBe("one process, or the two ends, such as [rank 0, rank 1]");
    fault.who = SS_TRY(readProcessName(field.children[0]));
    fault.peer = SS_TRY(readProcessName(field.children[1]));
    return {};
}

Result<Intervention> readFault(const YamlField& entry) {
    if (entry.kind != YamlField::Kind::Mapping)
        return fail(entry.where, "a fault is a mapping, such as {{slow: rank 3, factor: 4}}");
    const std::size_t kind = SS_TRY(oneKeyOf(entry, kFaultWords, "a fault"));
    Intervention fault{.kind = static_cast<FaultKind>(kind), .where = entry.where};
    SS_TRY(entry.allowKeys(keysOfFault(fault.kind)));
    SS_TRY(readTargets(*entry.find(kFaultWords[kind]), fault));
    if (const YamlField* at = entry.find("at"))
        fault.at = SS_TRY(readFaultTime(*at));
    if (const YamlField* step = entry.find("step")) {
        if (entry.find("at") != nullptr)
            return fail(step->keyPlace, "'at' and 'step' are both given; keep one");
        fault.step = SS_TRY(step->count(1)) - 1;
    }
    if (const YamlField* length = entry.find("for")) {
        fault.length = SS_TRY(readFaultTime(*length));
        if (fault.length == 0)
            return length->mustBe("longer than 0");
    }
    if (fault.kind == FaultKind::Slow || fault.kind == FaultKind::SlowLink) {
        const YamlField* factor = SS_TRY(entry.require("factor"));
        fault.factor = SS_TRY(factor->real());
        if (fault.factor < 1e-3 || fault.factor > 1e6)
            return factor->mustBe("from 0.001 to 1000000");
    } else if (fault.kind == FaultKind::CapMemory) {
        const YamlField* cap = SS_TRY(entry.require("to"));
        fault.bytes = parseBytes(cap->scalar).value_or(0);
        if (fault.bytes <= 0)
            return cap->mustBe("a size, such as 16 GiB");
    } else if (fault.kind == FaultKind::Edit) {
        SS_TRY(readEdit(entry, fault));
    }
    if (const YamlField* message = entry.find("message"))
        fault.message = SS_TRY(message->text());
    if (const YamlField* count = entry.find("count"))
        fault.count = SS_TRY(count->count(1));
    return fault;
}

Result<Ordering> readOrdering(const YamlField& field) {
    SS_TRY(field.allowKeys({"sends", "streams", "seed"}));
    Ordering ordering;
    if (const YamlField* sends = field.find("sends"))
        ordering.sends = static_cast<Ordering::Sends>(SS_TRY(sends->choice({"held", "buffered"})));
    if (const YamlField* streams = field.find("streams"))
        ordering.streams = static_cast<Ordering::Streams>(SS_TRY(streams->choice({"concurrent", "serial"})));
    if (const YamlField* seed = field.find("seed"))
        ordering.seed = SS_TRY(readUnsigned(*seed));
    return ordering;
}

Result<YamlField> parseFlowMapping(std::string_view text, const std::string& name, std::string key) {
    const std::string_view bare = trimmed(text);
    YamlField field =
        SS_TRY(parseSettings(bare.starts_with('{') ? std::string(bare) : fmt::format("{{{}}}", bare), name));
    field.key = std::move(key);
    return field;
}

std::string yamlWord(std::string_view text) {
    const auto plain = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c == '.' || c == ' '; };
    if (!text.empty() && std::ranges::all_of(text, plain) && trimmed(text) == text && lowerCase(text) != "null")
        return std::string(text);
    std::string quoted = "\"";
    for (const char c : text)
        quoted += c == '"' || c == '\\' || (c >= 0 && c < ' ') ? fmt::format("\\x{:02x}", c) : std::string(1, c);
    return quoted + '"';
}

/// Exact: 1500 ns is "1.5 us".
std::string exactTime(Nanos time) {
    const bool fine = time < 1'000'000;
    return fmt::format("{} {}", static_cast<double>(time) / (fine ? 1e3 : 1e6), fine ? "us" : "ms");
}

/// Text that was made here has no place in the user's file.
void placeAt(YamlField& field, const Location& where) {
    field.where = field.keyPlace = where;
    for (YamlField& child : field.children)
        placeAt(child, where);
}

void setSection(Scenario& scenario, YamlField field, bool empty) {
    const std::string key = field.key;
    if (empty) {
        scenario.sections.erase(key);
        scenario.keys.erase(key);
        return;
    }
    scenario.keys.try_emplace(key, Location{scenario.file.string()});
    scenario.sections[key] = std::make_shared<const YamlField>(std::move(field));
}

} // namespace

std::optional<Nanos> parseDuration(std::string_view text) {
    static constexpr std::pair<std::string_view, double> kUnits[] = {
        {"ns", 1}, {"us", 1e3}, {"µs", 1e3}, {"μs", 1e3}, {"ms", 1e6}, {"min", 6e10}, {"s", 1e9}};
    const std::string word = lowerCase(trimmed(text));
    for (const auto& [unit, nanos] : kUnits) {
        if (!word.ends_with(unit))
            continue;
        const double time = parseReal(std::string_view(word).substr(0, word.size() - unit.size())).value_or(-1) * nanos;
        return time >= 0 && time < 1e17 ? std::optional<Nanos>(std::llround(time)) : std::nullopt;
    }
    return parseReal(word) == 0 ? std::optional<Nanos>(0) : std::nullopt;
}

Result<std::shared_ptr<const Interventions>> readInterventions(const Scenario& scenario) {
    const YamlField *faults = scenario.section("faults"), *ordering = scenario.section("ordering");
    if (faults == nullptr && ordering == nullptr)
        return nullptr;
    Interventions read;
    if (faults != nullptr)
        for (const YamlField& entry :
             faults->kind == YamlField::Kind::Mapping ? std::span(faults, 1) : SS_TRY(faults->items()))
            read.faults.push_back(SS_TRY(readFault(entry)));
    if (ordering != nullptr)
        read.ordering = SS_TRY(readOrdering(*ordering));
    return std::make_shared<const Interventions>(std::move(read));
}

Result<Intervention> parseFault(std::string_view text, const std::string& name) {
    return readFault(SS_TRY(parseFlowMapping(text, name, "fault")));
}

Result<Ordering> parseOrdering(std::string_view text, const std::string& name) {
    return readOrdering(SS_TRY(parseFlowMapping(text, name, "ordering")));
}

std::string writeFault(const Intervention& fault) {
    std::string text = kFaultWords[static_cast<std::size_t>(fault.kind)] + ": ";
    text +=
        fault.peer.empty() ? yamlWord(fault.who) : fmt::format("[{}, {}]", yamlWord(fault.who), yamlWord(fault.peer));
    const auto add = [&](std::string_view key, const auto& value) { text += fmt::format(", {}: {}", key, value); };
    if (fault.kind == FaultKind::Slow || fault.kind == FaultKind::SlowLink)
        add("factor", fault.factor);
    if (fault.kind == FaultKind::CapMemory)
        add("to", fault.bytes);
    if (fault.kind == FaultKind::Drop && !fault.message.empty())
        add("message", yamlWord(fault.message));
    if (fault.kind == FaultKind::Drop && fault.count != 1)
        add("count", fault.count);
    if (fault.kind == FaultKind::Edit) {
        add("variable", yamlWord(fault.variable));
        if (fault.key)
            add("key", *fault.key);
        if (fault.element)
            add("element", *fault.element);
        add(kChangeWords[static_cast<std::size_t>(fault.change)], fault.operand);
    }
    if (fault.step)
        add("step", *fault.step + 1);
    else if (fault.at > 0)
        add("at", exactTime(fault.at));
    if (fault.length)
        add("for", exactTime(*fault.length));
    return text;
}

std::string writeOrdering(const Ordering& ordering) {
    return fmt::format("sends: {}, streams: {}{}", ordering.sends == Ordering::Sends::Held ? "held" : "buffered",
                       ordering.streams == Ordering::Streams::Serial ? "serial" : "concurrent",
                       ordering.seed == 0 ? "" : fmt::format(", seed: {}", ordering.seed));
}

Scenario withFaults(Scenario scenario, std::span<const Intervention> faults) {
    YamlField list{.kind = YamlField::Kind::List, .key = "faults"};
    for (const Intervention& fault : faults)
        placeAt(list.children.emplace_back(parseFlowMapping(writeFault(fault), "", "faults").value()), fault.where);
    setSection(scenario, std::move(list), faults.empty());
    return scenario;
}

Scenario withOrdering(Scenario scenario, const Ordering& ordering) {
    setSection(scenario, parseFlowMapping(writeOrdering(ordering), "", "ordering").value(), ordering == Ordering());
    return scenario;
}

} // namespace shardscope
