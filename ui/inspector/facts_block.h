#pragma once

#include "ui/inspector/description.h"
#include "ui/widgets/text_block.h"

namespace shardscope {

/// The inspector's facts in two columns. They change at every step of the cursor, so they are paragraphs with a tab
/// stop: a table takes Qt several times as long to lay out.
class FactsBlock : public TextBlock {
    Q_OBJECT

public:
    FactsBlock();

    void setFacts(std::vector<FactGroup> groups, const Theme& theme);

signals:
    void followed(const shardscope::Located& link);

protected:
    void resizeEvent(QResizeEvent* event) override;

private:
    void write();

    std::vector<FactGroup> m_groups;
    /// An anchor names its index here.
    std::vector<Located> m_links;
    const Theme* m_theme = &Theme::light();
};

} // namespace shardscope
