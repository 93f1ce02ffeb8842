// Times Kaldi's LF-MMI objective and derivative alone, with no network and no reading.
// usage: chain_peer DEN_FST NUMERATORS_RSPEC SCORES_RSPEC DERIVATIVES_WSPEC MINIBATCH
// Neighbours of one length form a minibatch. Prints each one's first key and objective, and then the CPU seconds.
#include <ctime>
#include <iostream>

#include "chain/chain-training.h"
#include "fstext/kaldi-fst-io.h"
#include "util/common-utils.h"

using namespace kaldi;

int main(int, char **argv) {
  fst::StdVectorFst den_fst;
  fst::ReadFstKaldi(argv[1], &den_fst);
  RandomAccessTableReader<fst::VectorFstHolder> numerators(argv[2]);
  SequentialBaseFloatMatrixReader scores(argv[3]);
  BaseFloatMatrixWriter derivatives(argv[4]);
  const size_t minibatch = std::stoul(argv[5]);
  const int pdfs = scores.Value().NumCols();
  chain::DenominatorGraph denominator(den_fst, pdfs);
  chain::ChainTrainingOptions options;
  options.leaky_hmm_coefficient = 0.1;
  options.out_of_range_regularize = 0;

  std::clock_t spent = 0;
  while (!scores.Done()) {
    const int frames = scores.Value().NumRows();
    std::vector<std::string> keys;
    std::vector<Matrix<BaseFloat>> batch;
    chain::Supervision supervision;
    for (; !scores.Done() && scores.Value().NumRows() == frames && keys.size() < minibatch; scores.Next()) {
      keys.push_back(scores.Key());
      batch.push_back(scores.Value());
      supervision.e2e_fsts.push_back(numerators.Value(scores.Key()));
    }
    const int streams = keys.size();
    supervision.num_sequences = streams;
    supervision.frames_per_sequence = frames;
    supervision.label_dim = pdfs;
    CuMatrix<BaseFloat> output(frames * streams, pdfs), derivative(frames * streams, pdfs);
    for (int row = 0; row < frames * streams; row++) output.Row(row).CopyFromVec(batch[row % streams].Row(row / streams));

    BaseFloat objective, l2, weight;
    const std::clock_t start = std::clock();
    chain::ComputeChainObjfAndDeriv(options, denominator, supervision, output, &objective, &l2, &weight, &derivative);
    spent += std::clock() - start;
    std::cout << "objective " << keys[0] << " " << objective << "\n";

    for (int row = 0; row < frames * streams; row++) batch[row % streams].Row(row / streams).CopyFromVec(derivative.Row(row));
    for (int stream = 0; stream < streams; stream++) derivatives.Write(keys[stream], batch[stream]);
  }
  std::cout << "seconds " << double(spent) / CLOCKS_PER_SEC << "\n";
}
