#pragma once

#include "ui/document/document.h"
#include "ui/trace/figures_model.h"

#include <QTreeView>

namespace shardscope {

/// A table of figures that sorts, with a bar on each row and the bars' legend in the header.
class FiguresView : public QTreeView {
public:
    FiguresView(FiguresModel& model, const Document& document);

    /// After the model has a new table. A column in which nothing is known is hidden.
    void fitColumns(bool withBars = true);

    /// What the header says where there is no legend.
    QString hint;

protected:
    void resizeEvent(QResizeEvent* event) override;
    void paintEvent(QPaintEvent* event) override;

private:
    const FiguresModel& m_model;
    const Document& m_document;
};

} // namespace shardscope
