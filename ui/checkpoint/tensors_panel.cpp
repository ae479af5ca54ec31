#include "base/units.h"
#include "ui/scene/checkpoint_ranks.h"
#include "ui/scene/checkpoint_subject.h"
#include "ui/scene/paint.h"
#include "ui/widgets/controls.h"
#include "ui/widgets/elided_label.h"
#include "ui/widgets/panel.h"

#include <QBoxLayout>
#include <QHeaderView>
#include <QLineEdit>
#include <QPainter>
#include <QStyledItemDelegate>
#include <QTreeView>

#include <algorithm>

namespace shardscope {
namespace {

/// The tensors whose names have the filter's text.
class SavedTensorsModel : public QAbstractTableModel {
public:
    using QAbstractTableModel::QAbstractTableModel;

    void show(const Workspace* workspace, const QString& filter) {
        beginResetModel();
        report = workspace != nullptr ? workspace->checkpoint : nullptr;
        rows.clear();
        troubles.clear();
        if (report) {
            cells = RankCells(report->saved());
            for (const auto& [name, tensor] : report->saved().tensors)
                if (qt(name).contains(filter, Qt::CaseInsensitive))
                    rows.push_back(&tensor);
            for (const Finding& finding : workspace->findings)
                for (const Detail& detail : finding.details)
                    if (const auto* names = std::get_if<std::vector<std::string>>(&detail.value);
                        names != nullptr && detail.key == "tensors" && finding.severity != Severity::Info)
                        for (const std::string& name : *names)
                            troubles.try_emplace(name, finding.severity, finding.code);
        }
        endResetModel();
    }

    int rowCount(const QModelIndex& parent) const override {
        return parent.isValid() ? 0 : static_cast<int>(rows.size());
    }
    int columnCount(const QModelIndex& parent) const override { return parent.isValid() ? 0 : 2; }

    QVariant data(const QModelIndex& index, int role) const override {
        const checkpoint::SavedTensor& tensor = *rows[index.row()];
        if (role == Qt::AccessibleTextRole && index.column() == 0)
            return qt(tensor.name);
        if (role != Qt::ToolTipRole && role != Qt::AccessibleTextRole)
            return {};
        std::set<Rank> ranks;
        for (const checkpoint::Piece& piece : tensor.pieces)
            ranks.insert(piece.rank);
        std::string text =
            fmt::format("{}\n{} {}, {}\nStored by {}", tensor.name, nameOf(tensor.dtype), formatShape(tensor.shape),
                        formatCount(tensor.bytes(), "byte"), describeRanks(std::vector(ranks.begin(), ranks.end())));
        if (const auto trouble = troubles.find(tensor.name); trouble != troubles.end())
            text += "\nFinding: " + trouble->second.second;
        return role == Qt::ToolTipRole ? plainTooltip(qt(text)) : qt(text);
    }

    QVariant headerData(int section, Qt::Orientation /*orientation*/, int role) const override {
        if (role == Qt::ToolTipRole && section == 1)
            return "A cell for each rank shows the part that it stored. A pale part is a replica.";
        return role == Qt::DisplayRole && section == 0 ? QVariant("Tensor, by rank") : QVariant();
    }

    std::shared_ptr<const CheckpointReport> report;
    RankCells cells;
    std::vector<const checkpoint::SavedTensor*> rows;
    std::map<std::string, std::pair<Severity, std::string>> troubles;
};

class SavedTensorDelegate : public QStyledItemDelegate {
public:
    SavedTensorDelegate(const SavedTensorsModel& model, const Document& document, QObject* parent)
        : QStyledItemDelegate(parent), m_model(model), m_document(document) {}

    QSize sizeHint(const QStyleOptionViewItem& /*option*/, const QModelIndex& /*index*/) const override {
        return {80, 36};
    }

    void paint(QPainter* painter, const QStyleOptionViewItem& option, const QModelIndex& index) const override {
        QStyledItemDelegate::paint(painter, option, index);
        const checkpoint::SavedTensor& tensor = *m_model.rows[index.row()];
        const Theme& theme = m_document.theme();
        painter->save();
        if (index.column() == 1) {
            m_model.cells.paintRow(*painter, option.rect.adjusted(2, 9, -6, -9), tensor, theme);
        } else {
            QRect box = option.rect.adjusted(10, 2, -4, -2);
            if (const auto trouble = m_model.troubles.find(tensor.name); trouble != m_model.troubles.end()) {
                const bool isError = trouble->second.first == Severity::Error;
                themedIcon(isError ? "error" : "warning", isError ? theme.failure : theme.warning)
                    .paint(painter, {box.right() - 14, box.bottom() - 14, 14, 14});
            }
            box.setHeight(box.height() / 2);
            drawLabel(*painter, box, qt(tensor.name), Theme::font(12), theme.text, Qt::AlignLeft | Qt::AlignVCenter,
                      Qt::ElideMiddle);
            drawLabel(*painter, box.translated(0, box.height()).adjusted(0, 0, -16, 0),
                      qt(fmt::format("{} {} · {}", nameOf(tensor.dtype), formatShape(tensor.shape),
                                     formatBytes(tensor.bytes()))),
                      Theme::font(11), theme.dimText);
        }
        painter->restore();
    }

private:
    const SavedTensorsModel& m_model;
    const Document& m_document;
};

class RanksHeader : public QHeaderView {
public:
    RanksHeader(const SavedTensorsModel& model, const Document& document)
        : QHeaderView(Qt::Horizontal), m_model(model), m_document(document) {}

protected:
    void paintSection(QPainter* painter, const QRect& rect, int section) const override {
        painter->save();
        QHeaderView::paintSection(painter, rect, section);
        painter->restore();
        if (section == 1 && m_model.report)
            m_model.cells.paintHeader(*painter, rect.adjusted(2, 0, -6, 0), m_document.theme());
    }

private:
    const SavedTensorsModel& m_model;
    const Document& m_document;
};

/// A checkpoint's tensors by its ranks.
class TensorsPanel : public Panel {
public:
    explicit TensorsPanel(Document& document)
        : Panel(document), m_model(new SavedTensorsModel(this)), m_view(new QTreeView), m_filter(new QLineEdit),
          m_summary(new ElidedLabel(document)) {
        m_filter->setAccessibleName("Filter the tensors");
        m_filter->setPlaceholderText("Filter by name");
        m_filter->setClearButtonEnabled(true);
        connect(m_filter, &QLineEdit::textChanged, this, [this] { refresh(WorkspaceChange); });

        m_view->setAccessibleName("Tensors by ranks");
        m_view->setHeader(new RanksHeader(*m_model, document));
        m_view->setModel(m_model);
        m_view->setItemDelegate(new SavedTensorDelegate(*m_model, document, m_view));
        m_view->setFrameShape(QFrame::NoFrame);
        m_view->setRootIsDecorated(false);
        m_view->setUniformRowHeights(true);
        m_view->setAllColumnsShowFocus(true);
        m_view->header()->setStretchLastSection(false);
        m_view->header()->setDefaultAlignment(Qt::AlignLeft | Qt::AlignVCenter);
        m_view->header()->setSectionResizeMode(0, QHeaderView::Stretch);
        connect(m_view->selectionModel(), &QItemSelectionModel::currentRowChanged, this,
                [this](const QModelIndex& index) {
                    if (index.isValid() && !m_revealing)
                        this->document().select({.variable = m_model->rows[index.row()]->name});
                });
        setFocusProxy(m_view);

        auto* head = new QVBoxLayout;
        head->setContentsMargins(10, 6, 10, 6);
        head->setSpacing(4);
        head->addWidget(m_summary);
        head->addWidget(m_filter);
        auto* column = new QVBoxLayout(this);
        column->setContentsMargins({});
        column->setSpacing(0);
        column->addLayout(head);
        column->addWidget(m_view, 1);
    }

    std::optional<Picture> picture(bool /*asSeen*/) const override {
        if (!m_model->report)
            return std::nullopt;
        const auto scene =
            std::make_shared<CheckpointRanksScene>(m_model->report, "", 1000, m_model->report->saved().tensors.size());
        return Picture{scene, {{}, scene->size()}};
    }

protected:
    void refresh(Changes changes) override {
        const Workspace* workspace = document().workspace();
        m_revealing = true;
        if (changes.testFlag(WorkspaceChange)) {
            m_model->show(workspace, m_filter->text());
            m_summary->setText(m_model->report ? qt(summaryOf(m_model->report->saved())) : "No checkpoint is open.");
            m_view->header()->resizeSection(1, std::clamp(m_model->cells.count() * 30 + 8, 40, 144));
        }
        if (m_model->report && (changes & (WorkspaceChange | SelectionChange))) {
            const std::string shown = shownTensorOf(*workspace, document().selection().variable);
            const auto row = std::ranges::find(m_model->rows, shown, &checkpoint::SavedTensor::name);
            if (row != m_model->rows.end())
                m_view->setCurrentIndex(m_model->index(static_cast<int>(row - m_model->rows.begin()), 0));
        }
        m_revealing = false;
        m_view->viewport()->update();
    }

private:
    SavedTensorsModel* m_model;
    QTreeView* m_view;
    QLineEdit* m_filter;
    ElidedLabel* m_summary;
    bool m_revealing = false;
};

} // namespace

Panel* makeTensorsPanel(Document& document) {
    return new TensorsPanel(document);
}

} // namespace shardscope
