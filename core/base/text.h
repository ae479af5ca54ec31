#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace shardscope {

std::string_view trimmed(std::string_view text);
/// Lowers ASCII letters only.
std::string lowerCase(std::string_view text);
/// Keeps empty parts: "a,,b" has three.
std::vector<std::string_view> split(std::string_view text, char separator);
std::string join(std::span<const std::string> parts, std::string_view separator);
/// "a", "a and b", "a, b and c". Past `most` names it ends in "and 4 more".
std::string listInWords(std::span<const std::string> names, std::size_t most = 6);
/// An error's message as a sentence: a capital unless it starts with a name in quotes, and a full stop.
std::string asSentence(std::string text);

/// The whole of `text`, blanks aside, as a number.
std::optional<std::int64_t> parseInteger(std::string_view text);
std::optional<double> parseReal(std::string_view text);

/// The candidate that `word` is most likely a slip for, if any is close.
std::optional<std::string> nearestName(std::string_view word, std::span<const std::string> candidates);
/// "; did you mean 'steps'?", or "" if no candidate is close.
std::string suggestion(std::string_view word, std::span<const std::string> candidates);

} // namespace shardscope
