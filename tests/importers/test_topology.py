import pytest

from tf_gym.importers.hostlist import expand
from tf_gym.importers.topology import read_topology
from tf_gym.support.errors import InputError

LEAVES = "SwitchName=a Nodes=n[1-3]\nSwitchName=b Nodes=n4\nSwitchName=c Nodes=m[08-09],x\n"


@pytest.fixture
def read(tmp_path):
    def read(text, only=None):
        (tmp_path / "topology.conf").write_bytes(text.encode())
        return read_topology(tmp_path / "topology.conf", only)

    return read


def shape(topology):
    return [(rack["name"], rack["pod"], rack["nodes"]) for rack in topology.racks]


def test_host_lists():
    assert expand("n[08-10,7],login x") == ["n08", "n09", "n10", "n7", "login", "x"]
    assert expand("r[1-2]n[9-10]-ib") == ["r1n9-ib", "r1n10-ib", "r2n9-ib", "r2n10-ib"]
    assert expand("") == []


@pytest.mark.parametrize(
    "text", ["n[1-999999999]", "n[1-999]x[1-999]", "n[1-", "n]", "n[3-1]", "n[a]", "n[[1]]", "n[]"]
)
def test_bad_host_lists(text):
    with pytest.raises(InputError, match="host list"):
        expand(text)


@pytest.mark.parametrize(
    ("above", "pods"),
    [
        ("", [0, 0, 0]),
        ("SwitchName=top Switches=a,b,c", [0, 0, 0]),
        ("SwitchName=p Switches=a,b\nSwitchName=q Switches=c", [0, 0, 1]),
        ("SwitchName=p Switches=b,c\nSwitchName=top Switches=a,p", [0, 1, 1]),
        ("SwitchName=p Switches=a,b\nSwitchName=q Switches=b,c", [0, 0, 0]),
        ("SwitchName=p Level=1 LinkSpeed=1 Nodes=n[1-4] Switches=a,b", [0, 0, 1]),
    ],
)
def test_leaves_that_share_a_parent_are_a_pod(read, above, pods):
    assert shape(read(LEAVES + above)) == list(zip("abc", pods, [3, 1, 3], strict=True))


def test_a_file_as_people_write_it(read):
    text = "\ufeffOur fabric\n\n" + LEAVES.replace("SwitchName=", "switchname = ")
    text = text.replace(",x", ", \\\n  x # the spare").replace("\n", "\r\n")
    assert read(text) == read(LEAVES)
    assert read(LEAVES).racks[2]["hosts"] == ["m08", "m09", "x"]


def test_blocks(read):
    blocks = "".join(f"BlockName=b{n} Nodes=r{n}n[1-2]\n" for n in range(3))
    assert shape(read(blocks + "BlockSizes=2,4")) == [("b0", 0, 2), ("b1", 0, 2), ("b2", 1, 2)]
    assert {rack["pod"] for rack in read(blocks).racks} == {0}


def test_left_out_nodes_are_counted(read):
    topology = read(LEAVES + "SwitchName=rail Nodes=n[1-3]", only={"n1", "n2", "x"})
    assert shape(topology) == [("a", 0, 2), ("c", 0, 1)]
    assert topology.skipped == {"node not in --nodes": 4, "node already in an earlier rack": 3}


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("SwitchName=p Switches=q,a\nSwitchName=q Switches=p", "p, q form a cycle"),
        ("SwitchName=p Switches=p", "cycle"),
        ("SwitchName=p Switches=z", "z, never defined"),
        ("SwitchName=a Nodes=y", "line 4: a is defined twice"),
        ("SwitchName=p Node=y", "Did you mean 'Nodes'"),
        ("SwitchName=p Nodes=y Switches=a", "both Switches and Nodes"),
        ("SwitchName=p Nodes=y[1-999999999]", "line 4.*over the limit"),
        ("BlockName=p Nodes=y", "both switches and blocks"),
        ("Include more.conf", "scontrol show topology"),
        ("y[1-4]", "line 4: Cannot read"),
    ],
)
def test_refusals(read, more, message):
    with pytest.raises(InputError, match=message):
        read(LEAVES + more)


@pytest.mark.parametrize(
    ("name", "sizes", "pods"),
    [
        ("tara/topology.conf", [4, 2, 2, 2], 1),
        ("topograph/expected.slinky-dra-block.conf", [8] * 12, 6),
        ("topograph/expected.slinky-oci-sim-tree.conf", [8] * 12, 6),
    ],
)
def test_real_topologies(data_dir, name, sizes, pods):
    racks = read_topology(data_dir / "topology" / name).racks
    assert ([rack["nodes"] for rack in racks], racks[-1]["pod"] + 1) == (sizes, pods)
