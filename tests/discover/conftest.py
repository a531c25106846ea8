import pytest

from support.backlog import answer

SHOP = {
    "data/customers.csv": "id,name,referrer\n1,Ann,\n2,Bo,1\n",
    "data/orders.csv": "id,customer_id,status,amount\n1,1,open,5\n2,2,paid,20\n3,,open,0\n",
    "data/order_lines.csv": "order_id,line\n1,1\n1,2\n2,1\n",
    "data/returns.csv": "order_id,line\n1,2\n",
}


@pytest.fixture
def shop(project):
    return project.write(SHOP)


@pytest.fixture
def discovered(project):
    """Run `discover`, and return each key as `child.on -> parent.parent_on`, with its options."""

    def discover(*arguments):
        keys = {}
        for each in answer("discover", *arguments):
            child, parent = f"{each['child']}.{'+'.join(each['on'])}", each["parents"][0]
            keys[f"{child} -> {parent}.{'+'.join(each['parent_on'])}"] = each["options"]
        return keys

    return discover


@pytest.fixture
def statuses(project):
    """Run the module that `discover` writes, and return each check's status."""

    def run(*arguments):
        (project.folder / "proposed.py").write_text(project.cli("discover", *arguments).stdout, encoding="utf-8")
        return {each["name"]: each["status"] for each in project.json("check", "--checks", "proposed")}

    return run
