#include "ui/checkpoint/target_bar.h"

#include "base/text.h"
#include "sharding/mesh_algebra.h"
#include "ui/widgets/controls.h"

#include <QBoxLayout>
#include <QComboBox>
#include <QLabel>
#include <QLineEdit>
#include <QRegularExpression>
#include <QSpinBox>

#include <algorithm>
#include <numeric>

namespace shardscope {
namespace {

using checkpoint::FusedWeight;
using checkpoint::Target;

enum ColumnKind { kPlainColumns, kQkvColumns, kFfnColumns };

/// The same weight of every layer: "layers.3.qkv.weight" gives "layers.*.qkv.weight". Paddle's own names, such as
/// "linear_3.w_0", do not say which weight they are, and stand for themselves.
std::string patternOfLayers(const std::string& name) {
    return qt(name).replace(QRegularExpression(R"(\.\d+\.)"), ".*.").toStdString();
}

/// A start for the user to correct: the queries are as wide as the input, and heads as wide as is usual.
FusedWeight likelyHeads(const Shape& shape) {
    const std::int64_t width = shape.back();
    const bool grouped = shape.size() == 2 && width > shape[0] && width <= 3 * shape[0] && (width - shape[0]) % 2 == 0;
    const std::int64_t queries = grouped ? shape[0] : width / 3, keys = (width - queries) / 2;
    if (keys == 0 || queries % keys != 0 || queries + 2 * keys != width)
        return {.heads = std::max<std::int64_t>(width - 2, 1), .kvHeads = 1};
    const std::int64_t head = std::gcd(keys, std::int64_t{128});
    return {.heads = queries / head, .kvHeads = keys / head};
}

} // namespace

TargetBar::TargetBar(Document& document)
    : m_document(document), m_entries(new QComboBox), m_mesh(new QLineEdit), m_placements(new QLineEdit),
      m_columns(new QComboBox), m_firstLabel(plainLabel({}, Tone::Dim)), m_secondLabel(plainLabel({}, Tone::Dim)),
      m_first(new QSpinBox), m_second(new QSpinBox) {
    m_entries->setAccessibleName("Checkpoint shown");
    m_entries->setSizeAdjustPolicy(QComboBox::AdjustToContents);
    connect(m_entries, &QComboBox::activated, this, [this](int entry) {
        apply(
            "Show Another Checkpoint", [](const CheckpointReport& report) { return report.target; }, entry);
    });
    m_mesh->setAccessibleName("Target mesh");
    m_mesh->setPlaceholderText("6, or 2x4");
    m_mesh->setToolTip("A number of ranks, a shape such as 2x4, or nested lists. Tensors keep their split axes.");
    m_placements->setAccessibleName("Placements of this tensor");
    m_placements->setToolTip("One for each mesh axis: S1 splits the tensor's axis 1, and R replicates it.");
    for (QLineEdit* edit : {m_mesh, m_placements}) {
        edit->setFixedWidth(edit == m_mesh ? 104 : 64);
        connect(edit, &QLineEdit::editingFinished, this, [this, edit] {
            if (!edit->isModified())
                return;
            edit->setModified(false);
            edit == m_mesh ? editMesh() : editPlacements();
        });
    }
    m_columns->setAccessibleName("Columns");
    m_columns->setToolTip("What a fused weight's columns are, which no checkpoint records. It holds for every layer.");
    m_columns->addItems({"Plain", "QKV", "FFN"});
    connect(m_columns, &QComboBox::activated, this, [this] { editColumns(true); });
    m_first->setAccessibleName("Parts");
    m_second->setAccessibleName("Ranks that fused it");
    for (QSpinBox* count : {m_first, m_second}) {
        count->setRange(1, 1 << 20);
        count->setFixedWidth(52);
        count->setButtonSymbols(QAbstractSpinBox::NoButtons);
        connect(count, &QSpinBox::editingFinished, this, [this] { editColumns(false); });
    }

    auto* row = new QHBoxLayout(this);
    row->setContentsMargins({});
    row->setSpacing(6);
    row->addWidget(m_entries);
    const std::pair<QLabel*, QWidget*> fields[] = {{plainLabel("Target", Tone::Dim), m_mesh},
                                                   {plainLabel("This tensor", Tone::Dim), m_placements},
                                                   {plainLabel("Columns", Tone::Dim), m_columns},
                                                   {m_firstLabel, m_first},
                                                   {m_secondLabel, m_second}};
    for (const auto& [label, field] : fields) {
        label->setIndent(field == m_mesh ? 0 : 6);
        row->addWidget(label);
        row->addWidget(field);
    }
}

void TargetBar::showTensor(const std::string& name) {
    m_tensor = name;
    const CheckpointReport* report =
        m_document.workspace() != nullptr ? m_document.workspace()->checkpoint.get() : nullptr;
    setEnabled(report != nullptr && report->saved().tensors.contains(name));
    m_entries->clear();
    m_entries->setVisible(report != nullptr && report->entries.size() > 1);
    if (!isEnabled())
        return;
    for (const CheckpointEntry& entry : report->entries)
        m_entries->addItem(qt(entry.title));
    m_entries->setCurrentIndex(static_cast<int>(report->shown));

    const auto layout = report->conversion.layouts.find(name);
    const bool placed = layout != report->conversion.layouts.end();
    const std::vector<Rank> ranks = placed ? layout->second.mesh.ranks() : std::vector<Rank>();
    const bool counts =
        placed && ranks.front() == 0 && std::ranges::is_sorted(ranks) && ranks.back() + 1 == std::ssize(ranks);
    QStringList lengths;
    for (const std::int64_t length : placed ? layout->second.mesh.shape() : Shape())
        lengths << QString::number(length);
    m_mesh->setText(counts || !placed ? lengths.join('x') : qt(compactText(layout->second.mesh)));
    m_mesh->setCursorPosition(0);
    m_placements->setText(placed ? qt(layout->second.placementsText()) : "");
    m_placements->setEnabled(placed);

    const auto fused = report->conversion.fused.find(name);
    const bool isFused = fused != report->conversion.fused.end(), hasHeads = isFused && fused->second.weight.heads;
    m_columns->setEnabled(elementCount(report->saved().tensors.at(name).shape) > 1);
    m_columns->setCurrentIndex(hasHeads ? kQkvColumns : isFused ? kFfnColumns : kPlainColumns);
    for (QWidget* part : std::initializer_list<QWidget*>{m_firstLabel, m_first, m_secondLabel, m_second})
        part->setVisible(isFused);
    m_firstLabel->setText(hasHeads ? "Heads" : "Parts");
    m_secondLabel->setText(hasHeads ? "KV heads" : "Fused on");
    m_first->setAccessibleName(hasHeads ? "Query heads" : "Parts");
    m_second->setAccessibleName(hasHeads ? "Key/value heads" : "Ranks that fused it");
    if (isFused) {
        m_first->setValue(static_cast<int>(fused->second.weight.heads.value_or(fused->second.weight.parts)));
        m_second->setValue(static_cast<int>(fused->second.before.back().group + 1));
    }
}

void TargetBar::apply(const QString& text, Edit edit, std::optional<std::size_t> entry) {
    const WorkspacePtr workspace = m_document.state().workspace;
    if (!workspace || !workspace->checkpoint)
        return;
    // The edit may take away the finding that made this tensor the one on show.
    m_document.select({.variable = m_tensor});
    m_document.derive(
        [workspace, entry, edit = std::move(edit)](Progress&) -> Result<WorkspacePtr> {
            const CheckpointReport& report = *workspace->checkpoint;
            return withCheckpointTarget(*workspace, SS_TRY(edit(report)), entry.value_or(report.shown));
        },
        text);
}

void TargetBar::editMesh() {
    apply("Change the Target Mesh",
          [text = m_mesh->text().toStdString()](const CheckpointReport& report) -> Result<Target> {
              Target target;
              if (!trimmed(text).empty())
                  target = targetOnMesh(report.saved(), SS_TRY(checkpoint::parseTargetMesh(text)));
              target.fused = report.target.fused;
              return target;
          });
}

void TargetBar::editPlacements() {
    apply(
        "Change a Tensor's Placements",
        [name = m_tensor, text = m_placements->text().toStdString()](const CheckpointReport& report) -> Result<Target> {
            auto placements = SS_TRY(parsePlacements(text));
            const Layout layout{report.conversion.layouts.at(name).mesh, std::move(placements)};
            return withLayoutOf(report.saved(), report.target, name, layout);
        });
}

void TargetBar::editColumns(bool kindChanged) {
    const CheckpointReport* report =
        m_document.workspace() != nullptr ? m_document.workspace()->checkpoint.get() : nullptr;
    if (report == nullptr || !report->saved().tensors.contains(m_tensor))
        return;
    const int kind = m_columns->currentIndex();
    const auto known = report->conversion.fused.find(m_tensor);
    const bool wasFused = known != report->conversion.fused.end();
    const int kindBefore = !wasFused ? kPlainColumns : known->second.weight.heads ? kQkvColumns : kFfnColumns;
    FusedWeight weight;
    if (kindChanged) {
        if (kind == kindBefore)
            return;
        if (kind == kQkvColumns)
            weight = likelyHeads(report->saved().tensors.at(m_tensor).shape);
    } else {
        if (!wasFused || (m_first->value() == known->second.weight.heads.value_or(known->second.weight.parts) &&
                          m_second->value() == known->second.before.back().group + 1))
            return;
        weight = kind == kQkvColumns ? FusedWeight{.heads = m_first->value(), .kvHeads = m_second->value()}
                                     : FusedWeight{.parts = m_first->value(), .ranks = m_second->value()};
        // One count may not fit until the other is typed too.
        const std::int64_t width = report->saved().tensors.at(m_tensor).shape.back();
        if (m_second->hasFocus() && sender() == m_first &&
            !checkpoint::columnRunsOf(width, weight.heads ? 3 : weight.parts,
                                      {weight.heads, weight.kvHeads, weight.ranks.value_or(1)}))
            return;
    }
    weight.pattern = wasFused ? known->second.weight.pattern : patternOfLayers(m_tensor);
    apply("Change a Weight's Columns", [weight, kind](const CheckpointReport& current) {
        Target target = current.target;
        std::erase_if(target.fused, [&](const FusedWeight& other) { return other.pattern == weight.pattern; });
        if (kind != kPlainColumns)
            target.fused.insert(target.fused.begin(), weight);
        return target;
    });
}

} // namespace shardscope
