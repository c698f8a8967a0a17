/** @param {string} url */
export async function title(url) {
  const response = await fetch(url).catch((error) => {
    throw `cannot fetch ${url}: ${error}`;
  });
  const found = /<title>(.*?)<\/title>/is.exec(await response.text());
  if (!found) {
    throw `${url} has no title (status ${response.status})`;
  }
  return found[1];
}
