#include "ui/tables/counting_dialog.h"

#include "base/text.h"
#include "base/units.h"
#include "ui/scene/scene.h"
#include "ui/widgets/form_dialog.h"

#include <QComboBox>
#include <QLineEdit>
#include <QPushButton>

namespace shardscope {
namespace {

struct CountingFields {
    QComboBox* format;
    QLineEdit* slotLists;
    QLineEdit* padding;
    QLineEdit* limit;
    QLineEdit* width;
    QLineEdit* memory;

    /// A field that is left empty takes its option away.
    Result<TablesRequest> appliedTo(TablesRequest request) const {
        const auto textOf = [](const QLineEdit* field) { return field->text().trimmed().toStdString(); };
        const auto count = [&](const QLineEdit* field, std::int64_t most) -> Result<std::optional<std::int64_t>> {
            const std::optional<std::int64_t> number = parseInteger(textOf(field));
            if (!textOf(field).empty() && (number < 1 || number > most))
                return fail("{} must be from 1 to {}", field->accessibleName().toStdString(), formatCount(most));
            return number;
        };
        request.format = format->currentIndex() == 0
                             ? std::nullopt
                             : std::optional(static_cast<DataFormat>(format->currentIndex() - 1));
        request.slotLists.clear();
        for (const QString& list : slotLists->text().split(';'))
            if (!list.trimmed().isEmpty())
                request.slotLists.push_back(list.trimmed().toStdString());
        request.padding = parseKey(textOf(padding));
        if (!textOf(padding).empty() && !request.padding)
            return fail("the padding must be an id");
        request.limit = SS_TRY(count(limit, 1'000'000'000'000));
        request.width = SS_TRY(count(width, 1 << 16));
        request.serverMemory = parseBytes(textOf(memory)).value_or(kUnknownBytes);
        if (!textOf(memory).empty() && request.serverMemory < 0)
            return fail("a server's memory must be a size such as 64 GiB");
        return request;
    }
};

} // namespace

void askHowToCount(QWidget* parent, const WorkspacePtr& workspace, std::function<void(const TablesRequest&)> accepted) {
    const TablesRequest& request = workspace->tables->request;
    auto* dialog = new FormDialog(parent, "Counting Options");
    auto* format = dialog->add<QComboBox>("Data format");
    format->addItem("By content");
    for (const std::string& name : dataFormatNames())
        format->addItem(qt(name));
    format->setCurrentIndex(request.format ? static_cast<int>(*request.format) + 1 : 0);
    const auto line = [&](const char* name, const std::string& text, const char* hint) {
        auto* field = dialog->add<QLineEdit>(name);
        field->setText(qt(text));
        field->setPlaceholderText(hint);
        return field;
    };
    const auto number = [](const auto& value) { return value ? std::to_string(*value) : ""; };
    const std::string memory = formatBytes(request.serverMemory);
    const CountingFields fields{
        format,
        line("Slots", join(request.slotLists, "; "), "All with ids; or 1,2,3; or users=1; items=2,3"),
        line("Padding id", number(request.padding), "None"),
        line("Samples to read", number(request.limit), "All"),
        line("Embedding width", number(request.width), "As configured"),
        line("Server memory",
             request.serverMemory < 0                     ? ""
             : parseBytes(memory) == request.serverMemory ? memory
                                                          : std::to_string(request.serverMemory),
             "Not checked; or a size such as 64 GiB")};
    QLabel* problem = plainLabel();
    problem->setAccessibleName("Problem");
    dialog->form->addRow(problem);
    QPushButton* go = dialog->finish("Count", "A padding id is never sent. Slots that are not listed are left out.");
    for (const QLineEdit* field : dialog->findChildren<QLineEdit*>())
        QObject::connect(field, &QLineEdit::textChanged, dialog, [fields, go, problem] {
            const Result<TablesRequest> read = fields.appliedTo({});
            go->setEnabled(read.has_value());
            problem->setText(read ? "" : qt(asSentence(read.error().message)));
        });
    QObject::connect(dialog, &QDialog::accepted, parent, [fields, request, done = std::move(accepted)] {
        if (const Result<TablesRequest> changed = fields.appliedTo(request))
            done(*changed);
    });
}

} // namespace shardscope
