#include "formats/graphs/graph_files.h"

#include <gtest/gtest.h>

#include <cmath>
#include <map>

#include "formats/npy.h"
#include "support/error_text.h"
#include "support/scratch_folder.h"

namespace cortado {
namespace {

using testing::is_refused;
using testing::ScratchFolder;
using Floats = std::vector<float>;
using Texts = std::map<std::string, std::string>;

// Files named after their fields, and those of a set that are named "s_...".
GraphSet read(const Texts& texts, GraphFiles files = {}) {
  const ScratchFolder folder;
  for (const auto& [name, text] : texts) {
    const std::string path = folder.write(name + ".txt", text);
    if (name == "edges") files.edges = path;
    if (name == "labels") files.labels = path;
    if (name == "features") files.features = path;
    if (name == "subset") files.subset = path;
    if (name == "s_A") files.source = folder.path();
  }
  return read_graphs(files);
}

std::string edges_of(const GraphSet& set) {
  std::string text = fmt::format("{} nodes, {} relations:", set.nodes(), set.relations);
  for (const GraphEdge& edge : set.edges) text += fmt::format(" {}-{}-{}", edge.source, edge.relation, edge.target);
  return text;
}

TEST(GraphFiles, ReadEdgesAsPeopleWriteThem) {
  const std::pair<const char*, const char*> cases[] = {
      {"tabs", "0\t1\t2\n2\t0\t1\n"},
      {"commas, CRLF and no last line end", "0,1,2\r\n2, 0, 1"},
      {"aligned spaces", "  0   1  2\n\n 2 \t0  1 \n"},
      {"mixed separators", "0\t1\t2\n2,0 1\n"},
      {"a header and comments", "# a graph\nsrc,rel,dst\n0,1,2\n# more\n2,0,1\n"},
      {"a header in another order", "Source,Target,Label\n0,2,1\n2,1,0\n"},
      {"a header as a comment", "#src rel dst\n0 1 2\n2 0 1\n"},
      {"a commented header in another order", "# FromNodeId ToNodeId Relation\n0 2 1\n2 1 0\n"},
      {"a header with a title of its own", "source,target,kind of tie\na,c,q\nc,b,p\n"},
      {"numbered titles", "node1,node2,relationship\na,c,q\nc,b,p\n"},
      {"unusual titles above ids", "u,v,edge_type\n0,2,1\n2,1,0\n"},
      {"joined files", "src,dst,type\na,c,q\nsrc,dst,type\nc,b,p\n"},
      {"an edge with titles that come again", "ann type name\nname part bob\n"},
      {"hashtags", "#a likes #c\n#c knows #b\n"},
      {"a spreadsheet", "\xef\xbb\xbf\"0\";\"1\";\"2\";\n;;;\n2;0;1;\n"},
      {"NumPy's floats", "0.0e+00 1.0e+00 2.0e+00\n2.0 0.0 1.0\n"},
      {"names, in byte order", "ann likes cy\ncy knows bob\n"},
      {"names with spaces", "Ann Lee\tworks with\tCy\nCy\tknows\tBob, Jr.\n"},
      {"names with commas", "A,_B likes C\nC knows B\n"},
      {"quoted names", "\"A, B\",likes,C\nC,knows,B\n"},
      {"ids with named relations", "0 likes 2\n2 knows 1\n"},
      {"WordNet's offsets", "00000007\t_b\t14854262\n14854262\t_a\t00000090\n"},
      {"N-Triples", "<a> <q> <c> .\n<c> <p> <b> .\n"},
  };
  for (const auto& [why, text] : cases)
    EXPECT_EQ(edges_of(read({{"edges", text}})), "3 nodes, 2 relations: 0-1-2 2-0-1") << why;
  EXPECT_EQ(edges_of(read({{"edges", "<a> <p> \"x, \\\" y\"@en .\n"}})), "2 nodes, 1 relations: 1-0-0");
  EXPECT_EQ(edges_of(read({{"edges", "0 0 1"}}, {.num_nodes = 5, .num_relations = 3})), "5 nodes, 3 relations: 0-0-1");
}

TEST(GraphFiles, ReadLabelsAndFeatures) {
  const GraphSet by_id =
      read({{"edges", "0 0 2"}, {"labels", "label,node_id\n1,2\n-1,1\n"}, {"features", "1,2\n3,4\n5,6.5\n"}});
  EXPECT_EQ(by_id.labels.values, (Floats{-1, -1, 1}));
  EXPECT_EQ(by_id.features.width, 2);
  EXPECT_EQ(by_id.features.values, (Floats{1, 2, 3, 4, 5, 6.5}));

  // Node b has features and no edges.
  const GraphSet by_name = read({{"edges", "c r a"}, {"labels", "a yes\nc no\n"}, {"features", "c 3\na 1\nb 2\n"}});
  EXPECT_EQ(edges_of(by_name), "3 nodes, 1 relations: 2-0-0");
  EXPECT_EQ(by_name.labels.values, (Floats{1, -1, 0}));
  EXPECT_EQ(by_name.features.values, (Floats{1, 2, 3}));
}

TEST(GraphFiles, PassOverTheHeadersOfLabelsAndFeatures) {
  const GraphSet set =
      read({{"edges", "a r b"}, {"labels", "paper,category\nb,x\na,y\n"}, {"features", "paper,f1\na,1\nb,2\n"}});
  EXPECT_EQ(set.labels.values, (Floats{1, 0}));
  EXPECT_EQ(set.features.values, (Floats{1, 2}));
}

TEST(GraphFiles, KeepTheNumbersThatNamesHadInTraining) {
  const GraphFiles files{.trained = {{"p", "q", "r"}, {"7", "east", "west"}}};
  const GraphSet set = read({{"edges", "a q b"}, {"labels", "b west\n"}}, files);
  EXPECT_EQ(edges_of(set), "2 nodes, 3 relations: 0-1-1");
  EXPECT_EQ(set.labels.values, (Floats{-1, 2}));
  EXPECT_EQ(read({{"edges", "a q b"}, {"labels", "a 7\n"}}, files).labels.values, (Floats{0, -1}));
  EXPECT_TRUE(is_refused(
      [&] {
        read({{"edges", "a q b"}, {"labels", "b north\n"}}, files);
      },
      {"labels.txt:1", "train net", "'north'"}));
}

TEST(GraphFiles, ReadFeaturesFromAnArray) {
  const ScratchFolder folder;
  const auto read_with = [&](const char* edges, const Floats& values) {
    write_npy(folder.path("x.npy"), {.shape = {2, 2}, .data = values});
    return read({{"edges", edges}}, {.features = folder.path("x.npy")}).features;
  };
  EXPECT_EQ(read_with("0 0 1", {1, 2, 3, 4}).values, (Floats{1, 2, 3, 4}));
  EXPECT_TRUE(is_refused([&] { read_with("0 0 2", {1, 2, 3, 4}); }, {"x.npy", "2x2", "3 nodes"}));
  EXPECT_TRUE(is_refused([&] { read_with("0 0 1", {1, 2, NAN, 4}); }, {"row 1", "finite"}));
  EXPECT_TRUE(is_refused([&] { read_with("a r b", {1, 2, 3, 4}); }, {"no names"}));
}

Texts set_with(Texts texts) {
  texts.insert({{"s_A", "1, 2\n2, 1\n5, 4\n"}, {"s_graph_indicator", "1\n1\n2\n3\n3\n"}});
  return texts;
}

TEST(GraphFiles, ReadASet) {
  const GraphSet bare = read(set_with({}));
  EXPECT_EQ(bare.graph_starts, (std::vector<int32_t>{0, 2, 3, 5}));
  EXPECT_EQ(bare.features.values, Floats(5, 1));
  EXPECT_EQ(bare.labels.width, 0);

  const GraphSet full = read(set_with({{"s_edge_labels", "7\n7\n3\n"},
                                       {"s_graph_labels", "1\n-1\n1\n"},
                                       {"s_node_labels", "2\n2\n9\n2\n9\n"},
                                       {"s_node_attributes", ".1\n.2\n.3\n.4\n.5\n"},
                                       {"subset", "3\n1\n"}}));
  EXPECT_EQ(edges_of(full), "5 nodes, 2 relations: 0-1-1 1-1-0 4-0-3");
  EXPECT_EQ(full.labels.values, (Floats{1, 0, 1}));
  EXPECT_EQ(full.features.values, (Floats{.1, 1, 0, .2, 1, 0, .3, 0, 1, .4, 1, 0, .5, 0, 1}));
  EXPECT_EQ(full.chosen, (std::vector<int32_t>{2, 0}));
  EXPECT_EQ(read(set_with({{"s_graph_attributes", "1,2\n3,4\n5,6\n"}})).labels.values, (Floats{1, 2, 3, 4, 5, 6}));
}

TEST(GraphFiles, RefuseMistakesWithFileAndLine) {
  const struct {
    Texts texts;
    std::vector<std::string> words;
    GraphFiles files;
  } cases[] = {
      {{{"edges", "# none\n"}}, {"edges.txt", "no edges"}},
      {{{"edges", "0 0 1\n\n1 2\n"}}, {"edges.txt:3", "2 fields"}},
      {{{"edges", "0 0 1 0.5\n"}}, {"edges.txt:1", "4 fields"}},
      {{{"edges", "a,r,b\na,,b\n"}}, {"edges.txt:2", "empty field"}},
      {{{"edges", "0 0 1\n1 0 2x\n"}}, {"edges.txt:2", "'2x'"}},
      {{{"edges", "0 0 1\n1 r 2\n"}}, {"edges.txt:2", "relation 'r'"}},
      {{{"edges", "#REF!,0,1\n1,0,2\n"}}, {"edges.txt:1", "'#REF!'"}},
      {{{"edges", "city,land,tie\na,b,r\nb,c,r\n"}}, {"edges.txt:1", "header or an edge"}},
      {{{"edges", "u,v,w\n0,1,0\n"}}, {"edges.txt:1", "which column holds the relation"}},
      {{{"edges", "0 0 1\n1.000 0 2\n"}}, {"edges.txt:2", "two ways"}},
      {{{"edges", "0 0 1.5\n"}}, {"edges.txt:1", "not a whole number"}},
      {{{"edges", "0 0 1\n-1 0 2\n"}}, {"edges.txt:2", "out of range"}},
      {{{"edges", "0 0 99999999999999999999\n"}}, {"edges.txt:1", "out of range"}},
      {{{"edges", "0 0 1\n0 0 3\n"}}, {"edges.txt:2", "from 0 to 2"}, {.num_nodes = 3}},
      {{{"edges", "0 2 1\n"}}, {"edges.txt:1", "from 0 to 1"}, {.num_relations = 2}},
      {{{"edges", "0 0 1"}, {"labels", "0 1\n2 1\n"}}, {"labels.txt:2", "out of range", "num_nodes"}},
      {{{"edges", "0 0 1"}, {"labels", "0 1\n0 2\n"}}, {"labels.txt:2", "another class"}},
      {{{"edges", "0 0 1"}, {"labels", "0 -2\n"}}, {"labels.txt:1", "out of range"}},
      {{{"edges", "a r b"}, {"labels", "c 1\n"}}, {"labels.txt:1", "no node 'c'"}},
      {{{"edges", "0 0 2"}, {"features", "1\n2\n"}}, {"features.txt:2", "2 rows", "3 nodes"}},
      {{{"edges", "0 0 1"}, {"features", "1\n2\n3\n"}}, {"features.txt:3", "only 2 nodes"}},
      {{{"edges", "0 0 1"}, {"features", "1 2\n3\n"}}, {"features.txt:2", "needs 2"}},
      {{{"edges", "0 0 1"}, {"features", "1\nnan\n"}}, {"features.txt:2", "finite"}},
      {{{"edges", "a r b"}, {"features", "a 1\n"}}, {"features.txt:1", "none for node 'b'"}},
      {{{"edges", "a r b"}, {"features", "a 1\na 1\n"}}, {"features.txt:2", "earlier line"}},
      {set_with({{"s_A", "1, 2\n2, 3\n"}}), {"s_A.txt:2", "from graph 1 to graph 2"}},
      {set_with({{"s_A", "0, 1\n"}}), {"s_A.txt:1", "from 1 to 5"}},
      {set_with({{"s_graph_indicator", "1\n2\n1\n"}}), {"s_graph_indicator.txt:3", "out of order"}},
      {set_with({{"s_edge_labels", "1\n"}}), {"s_edge_labels.txt:1", "3 edges"}},
      {set_with({{"subset", "4\n"}}), {"subset.txt:1", "from 1 to 3"}},
      {{}, {"no set of graphs"}, {.source = "no such folder"}},
  };
  for (const auto& c : cases) EXPECT_TRUE(is_refused([&] { read(c.texts, c.files); }, c.words));
}

}  // namespace
}  // namespace cortado
