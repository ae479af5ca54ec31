#pragma once

#include <cmath>
#include <cstdint>
#include <numbers>
#include <string_view>

namespace shardscope {

/// Random numbers with no state: each is a function of a key and an index. A rank that draws only its own piece of a
/// tensor therefore gets the same numbers as one device that draws all of it.
class RandomKey {
public:
    explicit RandomKey(std::uint64_t seed) : m_key(mix(seed)) {}

    RandomKey with(std::uint64_t part) const { return RandomKey(m_key ^ mix(part + kGoldenRatio)); }
    RandomKey with(std::string_view name) const {
        std::uint64_t hash = 0xcbf29ce484222325ULL; // FNV-1a
        for (const char c : name)
            hash = (hash ^ static_cast<unsigned char>(c)) * 0x100000001b3ULL;
        return with(hash);
    }

    std::uint64_t bits(std::uint64_t index) const { return mix(m_key + index * kGoldenRatio); }
    /// In [0, 1).
    double uniform(std::uint64_t index) const { return static_cast<double>(bits(index) >> 11) * 0x1p-53; }
    /// Mean 0 and deviation 1, by the Box-Muller transform.
    double normal(std::uint64_t index) const {
        const double radius = std::sqrt(-2 * std::log(1 - uniform(2 * index)));
        return radius * std::cos(2 * std::numbers::pi * uniform(2 * index + 1));
    }

private:
    static constexpr std::uint64_t kGoldenRatio = 0x9e3779b97f4a7c15ULL;

    /// The finaliser of SplitMix64 (Steele, Lea and Flood, 2014).
    static std::uint64_t mix(std::uint64_t x) {
        x += kGoldenRatio;
        x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9ULL;
        x = (x ^ (x >> 27)) * 0x94d049bb133111ebULL;
        return x ^ (x >> 31);
    }

    std::uint64_t m_key;
};

} // namespace shardscope
