#include "cli/command_line.hpp"
#include "cli/terminal.hpp"
#include "registry.hpp"

namespace shardrun::cli {

Tool index_tool() {
  JobSpec spec = search::index_spec();
  spec.options.append_range(common_options({"threads", "quiet"}));
  return {spec, [spec](const ToolCall& call, Team& team) {
            const Arguments& given = call.arguments;
            Settings settings{.backend = Backend::Cpu};
            if (given.has("threads"))
              settings.threads = static_cast<int>(given.get<Index>("threads"));
            Terminal terminal(given.flag("quiet"));
            const Array size =
                Session(team, settings).call(spec, given, &terminal).results.read("size");
            if (team.is_root())
              terminal.note("the index has " + counted(size.span<Index>()[0], "row"));
          }};
}

}  // namespace shardrun::cli
