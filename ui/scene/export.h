#pragma once

#include "ui/scene/scene.h"

#include <QImage>

namespace shardscope {

/// The views of scenes.def.
std::vector<std::string> viewNames();
Result<std::unique_ptr<Scene>> makeScene(std::string_view view, const ViewState& state, const SceneOptions& options,
                                         Progress& progress);

enum class PictureFormat : std::uint8_t { Png, Svg, Pdf, Dot };

/// By the file's extension, in any letter case.
Result<PictureFormat> pictureFormatOf(const std::filesystem::path& file);

/// `area` of the scene on its ground, at `scale` pixels to the unit. Null if there is not memory enough.
QImage renderScene(const Scene& scene, const QRectF& area, const Theme& theme, double scale = 1);

struct ExportedPicture {
    /// In pixels for PNG; else in the scene's units.
    QSize size;
    /// A warning if a PNG had to be scaled down.
    std::vector<Finding> findings;
};

/// Replaces `file` atomically with `area` of the scene. Nothing is ever cropped: a picture too large for PNG is scaled
/// down while its text can still be read, and refused beyond that. `scale` applies to PNG alone.
Result<ExportedPicture> exportPicture(const Scene& scene, const QRectF& area, const Theme& theme,
                                      const std::filesystem::path& file, double scale = 1);

} // namespace shardscope
