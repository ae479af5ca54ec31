#pragma once

// Meshes made from other meshes, as Paddle's utilities make them, and layouts as people type them.

#include "sharding/layout.h"

#include <span>

namespace shardscope {

/// A mesh for each index of `axis`, which each keeps at size 1.
std::vector<ProcessMesh> splitMesh(const ProcessMesh& mesh, int axis);
/// The ranks at one index of `axis`, without that axis. Of a mesh with one axis, that leaves a mesh of one rank.
ProcessMesh selectFromMesh(const ProcessMesh& mesh, int axis, std::int64_t index);
/// The ranks of them all, ascending.
std::vector<Rank> mergedRanks(std::span<const ProcessMesh> meshes);
/// The mesh that can stand for them all. Going from the left it keeps the superset or, of two with the same rank list,
/// the one with more axes. Nothing if two have ranks that the other lacks.
std::optional<ProcessMesh> compatibleMesh(std::span<const ProcessMesh> meshes);
/// The distinct meshes as pipeline stages: one that spans all ranks is left out if a smaller one exists. Empty if
/// fewer than two meshes are given, or the rest do not hold each rank once.
std::vector<ProcessMesh> pipelineStages(std::span<const ProcessMesh> meshes);

/// Reads nested lists ("[[0,1],[2,3]]"), a range ("0-7"), or a shape that consecutive ranks fill ("2x4", or "2x4+8" to
/// start at rank 8).
Result<ProcessMesh> parseMesh(std::string_view text, std::vector<std::string> axisNames = {});
/// The shortest text for `parseMesh` that is still plain: nested lists, unless more than 8 ranks count upwards.
std::string compactText(const ProcessMesh& mesh);
/// Reads "8,6", "[8, 6]" or "8x6". "[]" is a scalar.
Result<Shape> parseShape(std::string_view text);
/// Reads "S0,R,P(avg)".
Result<std::vector<Placement>> parsePlacements(std::string_view text);
/// "split along its axis 0", "replicated", "partial: its value is the sum over the ranks".
std::string describePlacement(const Placement& placement);

/// The mapping for a shard spec: a mesh axis's name, or nothing, for each tensor axis. As in Paddle, a mesh axis of
/// size 1 splits nothing. Fails with a sentence that names the axis and the rule.
Result<DimsMapping> mappingOfSpec(const ProcessMesh& mesh, const Shape& shape,
                                  std::span<const std::optional<std::string>> spec);

} // namespace shardscope
