// shardrun._core: the library's sessions, prepared jobs and declarations, for the Python package.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <omp.h>

#include "binding/arguments.hpp"
#include "binding/open_session.hpp"
#include "comm/transport.hpp"
#include "registry.hpp"

namespace shardrun::python {
namespace {

Arguments take_in(const OpenSession& open, const JobSpec& spec, const nb::dict& keywords) {
  return open.take_in([&] { return to_arguments(spec, keywords); });
}

class Prepared {
 public:
  Prepared(OpenSession open, const JobSpec& spec, const nb::dict& keywords)
      : open_(std::move(open)), spec_(spec) {
    const Arguments arguments = take_in(open_, spec, keywords);
    open_.call([&](Console* console) { job_.emplace(open_.session, spec, arguments, console); });
  }
  ~Prepared() { open_.discard(*std::exchange(job_, std::nullopt)); }
  Prepared(const Prepared&) = delete;
  Prepared& operator=(const Prepared&) = delete;

  [[nodiscard]] nb::dict call(const nb::dict& keywords) const {
    const Arguments arguments = take_in(open_, spec_, keywords);
    return to_python(open_.call([&](Console* console) { return job_->call(arguments, console); }),
                     keywords);
  }

 private:
  OpenSession open_;
  const JobSpec& spec_;
  std::optional<PreparedJob> job_;
};

/// The settings have the command's names and checks.
void open_session(OpenSession* place, const std::optional<nb::bytes>& communicator,
                  const nb::dict& keywords) {
  const JobSpec spec{.name = "Session",
                     .summary = "",
                     .examples = {},
                     .options = {{"backend", Kind::Choice, "auto|cpu|cuda"},
                                 count_option("threads", "", "", 1, 4096),
                                 {.name = "memory", .kind = Kind::Size, .least = 1},
                                 count_option("gpu", "", "", 0, INT32_MAX)}};
  const Arguments given = to_arguments(spec, keywords).resolve(spec.options);
  Settings settings;
  const auto& backend = given.get<std::string>("backend");
  if (backend != "auto") settings.backend = backend == "cpu" ? Backend::Cpu : Backend::Cuda;
  if (given.has("threads")) settings.threads = static_cast<int>(given.get<Index>("threads"));
  if (given.has("memory")) settings.memory = given.get<Index>("memory");
  if (given.has("gpu")) settings.gpu = static_cast<int>(given.get<Index>("gpu"));
  std::span<const std::byte> handle;
  if (communicator)
    handle = {static_cast<const std::byte*>(communicator->data()), communicator->size()};
  const WithoutGil released;
  new (place) OpenSession{
      Session(communicator ? std::make_shared<Team>(handle) : std::make_shared<Team>(), settings)};
}

nb::tuple call_job(const OpenSession& open, const JobSpec& spec, const nb::dict& keywords) {
  const Arguments arguments = take_in(open, spec, keywords);
  ReportedCall done =
      open.call([&](Console* console) { return open.session.call(spec, arguments, console); });
  return nb::make_tuple(to_python(done.results, keywords), std::move(done.report));
}

Array join(const OpenSession& open, const std::string& name, nb::handle rows) {
  const Array own = open.take_in([&] { return to_array(name, rows); });
  // The name is what the ranks compare.
  const Array named = own.renamed(name);
  return open.call([&](Console* /*console*/) { return open.session.join(named); });
}

Array copy_of(const std::string& name, nb::handle object) {
  const Array given = to_array(name, object);
  const WithoutGil released;
  return given.copy();
}

void raise_in_python(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    PyObject* type = error.status() == Status::BadInput ? PyExc_ValueError : PyExc_RuntimeError;
    if (error.status() == Status::Stopped) type = PyExc_KeyboardInterrupt;
    PyErr_SetObject(type, nb::steal(PyUnicode_DecodeFSDefault(error.what())).ptr());
  }
}

void bind_declarations(nb::module_& module) {
  nb::enum_<Kind>(module, "Kind")
      .value("Flag", Kind::Flag)
      .value("Integer", Kind::Integer)
      .value("Real", Kind::Real)
      .value("Size", Kind::Size)
      .value("Choice", Kind::Choice)
      .value("Text", Kind::Text)
      .value("Path", Kind::Path)
      .value("Array", Kind::Array)
      .value("Texts", Kind::Texts)
      .value("NamedArrays", Kind::NamedArrays)
      .value("Table", Kind::Table);
  nb::class_<Option>(module, "Option")
      .def_ro("name", &Option::name)
      .def_ro("kind", &Option::kind)
      .def_ro("value", &Option::value)
      .def_ro("help", &Option::help)
      .def_ro("fallback", &Option::fallback)
      .def_ro("required", &Option::required)
      .def_ro("is_only_shown", &Option::is_only_shown);
  nb::class_<OutputSpec>(module, "OutputSpec")
      .def_ro("name", &OutputSpec::name)
      .def_ro("help", &OutputSpec::help);
  nb::class_<JobSpec>(module, "JobSpec")
      .def_ro("name", &JobSpec::name)
      .def_ro("summary", &JobSpec::summary)
      .def_ro("options", &JobSpec::options)
      .def_ro("outputs", &JobSpec::outputs);
  module.def("job_names", [] {
    std::vector<std::string> names;
    for (const JobEntry& entry : builtin_jobs()) names.push_back(entry.job.name);
    return names;
  });
  module.def(
      "job", [](const std::string& name) { return &find_job(name).job; }, nb::rv_policy::reference);
  module.def("prepared_search", [] { return &search::prepared_spec(); }, nb::rv_policy::reference);
  module.def(
      "generator", [](const std::string& name) { return &find_job(name).generator; },
      nb::rv_policy::reference);
}

void bind(nb::module_& module) {
  // The default session and the jobs' declarations last as long as the process.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(raise_in_python);
  bind_declarations(module);
  nb::class_<Array>(module, "Array")
      .def("__init__", [](Array* place, const std::string& name,
                          nb::handle object) { new (place) Array(copy_of(name, object)); })
      .def_prop_ro("own_rows",
                   [](const Array& array) {
                     const OwnRows* own = array.source().own_rows();
                     return own != nullptr ? std::pair(own->rows.begin, own->rows.end)
                                           : std::pair(Index{0}, array.rows());
                   })
      .def("__reduce__", [](const Array& array) {
        return nb::make_tuple(nb::type<Array>(), nb::make_tuple(array.name(), to_python(array)));
      });
  nb::class_<Report>(module, "Report").def("json", [](const Report& report) {
    return report.to_json();
  });
  nb::class_<OpenSession>(module, "Session")
      .def("__init__", open_session, nb::arg("communicator").none(), nb::arg("settings"))
      .def_prop_ro("rank", [](const OpenSession& open) { return open.session.rank(); })
      .def_prop_ro("size", [](const OpenSession& open) { return open.session.size(); })
      .def_prop_ro("backend",
                   [](const OpenSession& open) {
                     return open.session.backend() == Backend::Cuda ? "cuda" : "cpu";
                   })
      .def("call", call_job)
      .def("copy",
           [](const OpenSession& open, const std::string& name, nb::handle object) {
             return open.take_in([&] { return copy_of(name, object); });
           })
      .def("join", join);
  nb::class_<Prepared>(module, "Prepared")
      .def(nb::init<OpenSession, const JobSpec&, const nb::dict&>())
      .def("call", &Prepared::call);
  module.def("version", version);
  module.def("mpi_version", [] { return mpi().version(); });
  // GNU OpenMP would wait in a child for threads that only the parent has.
  module.def("end_idle_threads", [] { omp_pause_resource_all(omp_pause_soft); });
}

}  // namespace
}  // namespace shardrun::python

NB_MODULE(_core, module) {
  shardrun::python::bind(module);
}
