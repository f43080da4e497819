#include <gtest/gtest.h>

#include <functional>

#include "backends/diagnosis/cuda_diagnosis.h"

namespace cortado {
namespace {

CudaSurvey healthy_machine() {
  return {.build = {.cuda = {13, 0}, .cudnn = {9, 14}, .architectures = "80-real 90"},
          .driver = {.path = "/lib/libcuda.so.1", .newest_cuda = {13, 0}, .cards = {{"H100", {9, 0}}}},
          .libraries = {{.name = "cuDNN",
                         .file = "libcudnn.so.9",
                         .built = {9, 14},
                         .found = {9, 15},
                         .path = "/lib/libcudnn.so.9",
                         .its_cuda = {13, 0}}}};
}

TEST(CudaDiagnosis, FindsNothingOnAHealthyMachine) { EXPECT_TRUE(diagnose(healthy_machine(), 0).empty()); }

TEST(CudaDiagnosis, AcceptsAnOlderDriverForMachineCodeAndTheLastCudnnOfAnOldCard) {
  CudaSurvey survey = healthy_machine();
  survey.build.cuda.minor = 1;
  survey.build.architectures = "61";
  survey.driver.cards[0].capability = {6, 1};
  survey.libraries[0].found = {9, 10, 2};
  EXPECT_TRUE(diagnose(survey, 0).empty());
}

TEST(CudaDiagnosis, NamesEachFaultOnceWithItsRemedy) {
  const struct {
    std::function<void(CudaSurvey&)> fault;
    const char *problem, *remedy;
    bool is_fatal;
  } cases[] = {
      {[](CudaSurvey& s) { s.driver = {.load_error = "libcuda.so.1: cannot open"}; }, "driver is missing", "580", true},
      {[](CudaSurvey& s) {
         s.libraries[0].path = "";
         s.libraries[0].other_path = "/lib/libcudnn.so.8";
         s.module_error = s.libraries[0].load_error = "libcudnn.so.9: cannot open";
       },
       "only /lib/libcudnn.so.8", "libcudnn9-cuda-13", true},
      {[](CudaSurvey& s) { s.libraries[0].found.minor = 2; }, "older than the 9.14", "cuDNN 9.14", false},
      {[](CudaSurvey& s) { s.module_error = "undefined symbol: f"; }, "undefined symbol: f", "again", true},
      {[](CudaSurvey& s) { s.driver.newest_cuda.major = 12; }, "too old", "or build with CUDA 12", true},
      {[](CudaSurvey& s) {
         s.driver.cards[0].capability = {6, 1};
       },
       "no code", "CUDA 12 and cuDNN 9.10", true},
      {[](CudaSurvey& s) {
         s.build.architectures = "61";
         s.driver.cards[0].capability = {6, 1};
       },
       "cuDNN 9.15 no longer supports", "cuDNN 9.10", true},
      {[](CudaSurvey& s) {
         s.build.cuda.minor = 1;
         s.driver.cards[0].capability = {12, 0};
       },
       "only PTX of CUDA 13.1", "ARCHITECTURES=120", true},
      {[](CudaSurvey& s) { s.build = {}, s.libraries = {}; }, "no GPU support", "Toolkit", true},
  };
  for (const auto& c : cases) {
    SCOPED_TRACE(c.problem);
    CudaSurvey survey = healthy_machine();
    c.fault(survey);
    const std::vector<CudaFinding> findings = diagnose(survey, 0);
    ASSERT_EQ(findings.size(), 1U);
    EXPECT_NE(findings[0].problem.find(c.problem), std::string::npos) << findings[0].problem;
    EXPECT_NE(findings[0].remedy.find(c.remedy), std::string::npos) << findings[0].remedy;
    EXPECT_EQ(findings[0].is_fatal, c.is_fatal);
  }
}

TEST(CudaDiagnosis, KnowsWhichCardsABuildRunsOn) {
  const struct {
    const char* why;
    const char* architectures;
    Version card;
    bool runs;
  } cases[] = {
      {"machine code serves later minor versions", "80-real", {8, 6}, true},
      {"but no earlier one", "86-real", {8, 0}, false},
      {"and no other major version", "80-real", {9, 0}, false},
      {"PTX serves all later cards", "75-real 90", {12, 0}, true},
      {"and no earlier one", "90-virtual", {8, 9}, false},
      {"code for one card serves no other", "90a", {10, 0}, false},
      {"a build that saw no card serves Ada", "75 80-real 90", {8, 9}, true},
  };
  for (const auto& c : cases) EXPECT_EQ(has_code_for({.architectures = c.architectures}, c.card), c.runs) << c.why;
}

}  // namespace
}  // namespace cortado
