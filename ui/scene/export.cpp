#include "ui/scene/export.h"

#include "base/text.h"
#include "base/units.h"
#include "io/files.h"

#include <QBuffer>
#include <QPainter>
#include <QPdfWriter>
#include <QSvgGenerator>

#include <algorithm>
#include <cmath>

namespace shardscope {

#define SCENE(view, Name)                                                                                              \
    Result<std::unique_ptr<Scene>> make##Name##Scene(const ViewState&, const SceneOptions&, Progress&);
#include "ui/scene/scenes.def"
#undef SCENE

namespace {

std::vector<std::pair<std::string, SceneFactory>> factories() {
    return {
#define SCENE(view, Name) {view, &make##Name##Scene},
#include "ui/scene/scenes.def"
#undef SCENE
    };
}

/// Qt's raster engine has 16-bit coordinates, and many viewers refuse more pixels than this.
constexpr double kLongestPngSide = 32'000;
constexpr double kMostPngPixels = 100e6;
constexpr double kSmallestReadableScale = 0.5;
/// The longest side that PDF readers accept, in points.
constexpr double kLongestPdfSide = 14'400;

QSize wholeSize(const QRectF& area, double scale) {
    const auto whole = [&](double length) { return static_cast<int>(std::clamp(std::ceil(length * scale), 1.0, 2e9)); };
    return {whole(area.width()), whole(area.height())};
}

void paintOnto(QPaintDevice& device, const Scene& scene, const QRectF& area, const Theme& theme, double scale) {
    QPainter painter(&device);
    painter.setRenderHints(QPainter::Antialiasing | QPainter::TextAntialiasing);
    if (device.devType() != QInternal::Image)
        painter.fillRect(QRect({}, wholeSize(area, scale)), theme.canvas);
    painter.scale(scale, scale);
    painter.translate(-area.topLeft());
    scene.paint(painter, area, theme);
}

Result<QByteArray> pngOf(const Scene& scene, const QRectF& area, const Theme& theme, double scale,
                         ExportedPicture& exported) {
    const double largest = std::min(kLongestPngSide / std::max(area.width(), area.height()),
                                    std::sqrt(kMostPngPixels / (area.width() * area.height())));
    if (scale > largest) {
        const QSize wanted = wholeSize(area, scale);
        const std::string size = fmt::format("{} × {}", formatCount(wanted.width()), formatCount(wanted.height()));
        if (largest < kSmallestReadableScale)
            return fail("the picture is {} pixels, too large for PNG; export it as SVG or PDF", size);
        exported.findings.push_back(
            {.severity = Severity::Warning,
             .code = "picture_scaled_down",
             .message = fmt::format("The picture is {} pixels, too large for PNG, so all of it was scaled to {}.", size,
                                    formatPercent(largest / scale)),
             .fix = "Export it as SVG or PDF to keep every detail."});
        scale = largest;
    }
    const QImage image = renderScene(scene, area, theme, scale);
    exported.size = image.size();
    QBuffer buffer;
    constexpr int kFastCompression = 70;
    if (image.isNull() || !image.save(&buffer, "PNG", kFastCompression))
        return fail("there is not memory enough for a PNG of this size; export it as SVG or PDF");
    return buffer.data();
}

QByteArray svgOf(const Scene& scene, const QRectF& area, const Theme& theme) {
    QBuffer buffer;
    QSvgGenerator generator;
    generator.setOutputDevice(&buffer);
    generator.setResolution(96);
    generator.setSize(wholeSize(area, 1));
    generator.setViewBox(QRect({}, wholeSize(area, 1)));
    generator.setTitle("Shardscope");
    generator.setDescription("A picture exported by Shardscope");
    paintOnto(generator, scene, area, theme, 1);
    // Qt names only the first family, and the reader's machine may lack it.
    return QByteArray(buffer.data())
        .replace("font-family=\"Inter\"", "font-family=\"Inter, Helvetica, Arial, sans-serif\"")
        .replace("font-family=\"JetBrains Mono\"", "font-family=\"JetBrains Mono, monospace\"");
}

QByteArray pdfOf(const Scene& scene, const QRectF& area, const Theme& theme) {
    const double scale = std::min(1.0, kLongestPdfSide / std::max(area.width(), area.height()));
    QBuffer buffer;
    buffer.open(QIODevice::WriteOnly);
    QPdfWriter writer(&buffer);
    writer.setCreator("Shardscope");
    writer.setResolution(72);
    writer.setPageSize(QPageSize(wholeSize(area, scale), {}, QPageSize::ExactMatch));
    writer.setPageMargins({});
    paintOnto(writer, scene, area, theme, scale);
    return buffer.data();
}

} // namespace

std::vector<std::string> viewNames() {
    std::vector<std::string> names;
    for (const auto& [name, factory] : factories())
        names.push_back(name);
    return names;
}

Result<std::unique_ptr<Scene>> makeScene(std::string_view view, const ViewState& state, const SceneOptions& options,
                                         Progress& progress) {
    for (const auto& [name, factory] : factories())
        if (name == view)
            return factory(state, options, progress);
    return fail("there is no view called '{}'{}", view, suggestion(view, viewNames()));
}

Result<PictureFormat> pictureFormatOf(const std::filesystem::path& file) {
    const std::string extension = lowerCase(file.extension().string());
    if (extension == ".png")
        return PictureFormat::Png;
    if (extension == ".svg")
        return PictureFormat::Svg;
    if (extension == ".pdf")
        return PictureFormat::Pdf;
    if (extension == ".dot" || extension == ".gv")
        return PictureFormat::Dot;
    return fail(Location{file.string()}, "the name must end in .png, .svg, .pdf or .dot, which picks the format");
}

QImage renderScene(const Scene& scene, const QRectF& area, const Theme& theme, double scale) {
    QImage image(wholeSize(area, scale), QImage::Format_RGB32);
    if (!image.isNull()) {
        image.fill(theme.canvas);
        paintOnto(image, scene, area, theme, scale);
    }
    return image;
}

Result<ExportedPicture> exportPicture(const Scene& scene, const QRectF& area, const Theme& theme,
                                      const std::filesystem::path& file, double scale) {
    const PictureFormat format = SS_TRY(pictureFormatOf(file));
    if (area.isEmpty())
        return fail("this view has nothing to draw");
    ExportedPicture exported{.size = wholeSize(area, 1)};
    QByteArray bytes;
    switch (format) {
    case PictureFormat::Png:
        bytes = SS_TRY(pngOf(scene, area, theme, scale, exported));
        break;
    case PictureFormat::Svg:
        bytes = svgOf(scene, area, theme);
        break;
    case PictureFormat::Pdf:
        bytes = pdfOf(scene, area, theme);
        break;
    case PictureFormat::Dot: {
        const std::optional<std::string> dot = scene.dot();
        if (!dot)
            return fail(Location{file.string()}, "only a graph can be written as DOT; use PNG, SVG or PDF");
        bytes = QByteArray::fromStdString(*dot);
        break;
    }
    }
    SS_TRY(writeFile(file, {bytes.constData(), static_cast<std::size_t>(bytes.size())}));
    return exported;
}

} // namespace shardscope
