// The search reads a leading hyphen as "without", and splits words at the others. So a flag such as
// --train-on is rewritten, on its way to the search's worker, as the one word that the index holds.
{
  const post = Worker.prototype.postMessage;
  const asWord = (_, flag) => flag.replaceAll("-", "\\-");
  Worker.prototype.postMessage = function (message) {
    const isQuery = typeof message.data === "string";
    post.call(this, isQuery ? { ...message, data: message.data.replace(/--([\w-]*)/g, asWord) } : message);
  };
}
