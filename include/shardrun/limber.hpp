// Limber spectra for wavenumbers and multipoles that stay the same. docs/limber.md describes the
// arrays.
//
//     limber::Tables tables(session, wavenumbers, ells);
//     Array cl = tables.evaluate(chi, windows, power);
#pragma once

#include <optional>
#include <string>

#include "shardrun/session.hpp"

namespace shardrun::limber {

struct TablesOptions {
  /// "zero" or "extrapolate", for P beyond the table. The default refuses if that matters.
  std::optional<std::string> outside{};
};

struct SpectrumOptions {
  std::optional<Array> transverse{};
  std::optional<Array> power_chi{};
  std::optional<Array> noise{};
};

class Tables {
 public:
  Tables(const Session& session, const Array& wavenumbers, const Array& ells,
         const TablesOptions& options = {});

  /// The spectra as float64, [L, W, W], or with a leading axis of cosmologies if an input has one.
  [[nodiscard]] Array evaluate(const Array& chi, const Array& windows, const Array& power,
                               const SpectrumOptions& options = {}) const;

 private:
  PreparedJob job_;
};

}  // namespace shardrun::limber
