#pragma once

// The files that a saved workspace rests on: listing them, and finding them again.

#include "io/yaml_writer.h"
#include "workspace/saved.h"

namespace shardscope {

/// Absolute, with the links in its folder resolved.
std::filesystem::path realPathOf(const std::filesystem::path& path);

/// The files and folders that a scenario's text names. A value counts if it is a path that exists, so a new scenario
/// key needs no entry here.
std::vector<std::filesystem::path> pathsNamedIn(const std::string& text, const std::filesystem::path& scenarioFile);
/// The files themselves: a folder stands for all in it, and a checkpoint's prefix for those that start with it.
std::vector<std::filesystem::path> inputFilesOf(const std::vector<std::filesystem::path>& paths);
/// The deepest folder that is or holds each of these real paths.
std::filesystem::path commonFolderOf(const std::vector<std::filesystem::path>& paths);

/// Adds `inputs`: each file's path from `folder`, size and hash; and its bytes, if all of them together are small.
Result<SavedInputs> listInputs(YamlDraft& root, const std::vector<std::filesystem::path>& files,
                               const std::filesystem::path& folder, Progress& progress);

/// A path of the file, which must stay inside the job's folder.
Result<std::filesystem::path> innerPathOf(const YamlField& field);

/// The folder that the workspace's paths start from: the first place that has the inputs as they were, else one that
/// its own copies are unpacked into, else one where they have changed.
Result<std::filesystem::path> findInputs(const YamlField& root, const std::filesystem::path& file,
                                         std::vector<Finding>& changes, Progress& progress);

/// Eight hexadecimal digits. It notices accidents, and is no defence against forgery.
std::string checksumOf(std::string_view bytes);

} // namespace shardscope
