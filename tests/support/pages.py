"""HTML as a browser would read it."""

from html.parser import HTMLParser


class Page(HTMLParser):
    """The tags, the text, the cells of each row, and the titles of the parts that fold."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.text, self.rows, self.summaries = set(), "", [], []
        self._open = []
        self.feed(html)
        assert not self._open

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self._open.append(tag)
        if tag == "tr":
            self.rows.append([])
        elif tag in ("td", "th"):
            self.rows[-1].append("")
        elif tag == "summary":
            self.summaries.append("")

    def handle_endtag(self, tag):
        assert self._open.pop() == tag
        self.text += "\n" * (tag == "pre")

    def handle_data(self, data):
        if "summary" in self._open:
            self.summaries[-1] += data
            return
        self.text += data
        if "tr" in self._open:
            self.rows[-1][-1] += data
