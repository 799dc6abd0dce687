// In a query, a hyphen means "without" or splits a word. The index holds a flag such as --train-on whole, so
// its hyphens are escaped on their way to the search's worker: twice, since that parses the query twice.
{
  const post = Worker.prototype.postMessage;
  const escaped = (query) => query.replace(/--[\w-]*/g, (flag) => flag.replaceAll("-", String.raw`\\\-`));
  Worker.prototype.postMessage = function (message) {
    post.call(this, typeof message.data === "string" ? { ...message, data: escaped(message.data) } : message);
  };
}
